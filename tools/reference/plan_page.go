package main

import (
	"slices"

	"github.com/muster-fleet/muster/pkg/action"
)

func planKeysPage(catalog action.Catalog, specs specs) []byte {
	var kinds []planKey
	for _, keys := range (schemaBuilder{catalog: catalog, specs: specs, defs: schema{}}).sources() {
		kinds = append(kinds, keys[0])
	}
	p := &page{}
	p.WriteString("# Plan keys\n")
	p.say("%s It lists every key of a plan, with the descriptions that an editor shows from\n"+
		"[the schema](../../schemas/plan.schema.json). [Plans](plans.md) has an example, and\n"+
		"[Actions and sources](actions.md) lists the parameters of each action.", generated)
	p.say("A duration is written as `90s`, `15m` or `1h30m`, or as a number of seconds.")

	p.say("## The plan")
	p.planKeys("These keys stand at the top of the file.", rootKeys)

	p.say("## A target")
	p.planKeys("An entry of a group is a name, or a map with these keys.", targetKeys)

	p.say("## A source")
	p.planKeys("A [source](plans.md#sources) has exactly one of these keys. "+
		"[Actions and sources](actions/maas-watcher.md#the-maas-source) lists the keys under it.", kinds)
	p.planKeys("These keys can stand beside that key.", []planKey{optionalKey, sourceViaKey, groupKey})
	p.planKeys("The sources `inventory` and `ansible` can also use each host's [variables](inventories.md).", hostKeys)

	p.say("## A stage or a block")
	p.planKeys("A plain stage, a [block](../concepts/rollouts.md) and a stage inside a block all have these keys.", commonKeys)
	p.say("### What is done to one target")
	p.planKeys("These keys belong to a plain stage, or to a stage inside a block.", actionKeys)
	p.say("### Which targets go when")
	p.planKeys("These keys belong to a plain stage, or to a block.", flowKeys)
	p.say("### The parts of a block")
	p.planKeys("Each of these keys holds a list of stages.", blockKeys)

	p.say("## A limit")
	p.planKeys("An entry of `limits` needs at least one of the first three keys, and can combine any of them. A `per` or\n"+
		"`where` that fits no target of the stage is an error. [Verdicts](../concepts/verdicts.md) has examples.",
		slices.Concat(limitKeys, fromLabelKeys))

	p.say("## A window")
	p.planKeys("An entry of `concurrency` or `max_unavailable` can be a map with these keys.", windowKeys)

	p.say("## A span of time")
	p.planKeys("Each entry of `only_during` is a map with these keys.", hoursKeys)

	p.say("## An approval")
	p.planKeys("[`approval`](../concepts/rollouts.md#approval) can be a map with these keys.", approvalKeys)
	return p.Bytes()
}

// planKeys writes an introduction, and a table of keys.
func (p *page) planKeys(introduction string, keys []planKey) {
	p.say("%s", introduction)
	p.table("Key", "Meaning")
	for _, key := range keys {
		p.row("`"+key.name+"`", key.meaning)
	}
}
