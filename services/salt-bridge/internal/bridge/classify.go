package bridge

import (
	"bytes"
	"encoding/json"
	"maps"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/pkg/api"
)

// maxNodeData limits the data in a minion's request, so that the resulting event fits in a NATS message.
const maxNodeData = 64 << 10

// classifications maps the event tags of salt-formula-reclass to the names of muster's events.
var classifications = map[string]string{
	"reclass/minion/classify":   api.WhatClassify,
	"reclass/minion/declassify": api.WhatDeclassify,
}

// relayClassification publishes a minion's request to be added to the reclass model or removed from it. The published
// event always names the minion that sent the request, whatever name is in the request's data.
func (b *bridge) relayClassification(e salt.Event) {
	what, ok := classifications[e.Tag]
	if !ok || !b.Classify {
		return
	}
	var data map[string]any
	decoder := json.NewDecoder(bytes.NewReader(e.Data))
	decoder.UseNumber()
	drop := func(why string) {
		b.w.Log().Warn().Str("minion", e.Minion).Msgf("ignoring the minion's %s event: %s", e.Tag, why)
	}
	switch {
	case len(e.Data) > maxNodeData || decoder.Decode(&data) != nil:
		drop("the data must be a map of at most 64 KiB")
	case what == api.WhatClassify:
		// Remove the keys that Salt adds to describe the job that sent the event, such as __pub_fun.
		maps.DeleteFunc(data, func(key string, _ any) bool { return strings.HasPrefix(key, "__") })
		b.w.Announce(what, e.Minion, api.Classification{NodeData: data})
	case data["name"] != nil && data["name"] != e.Minion:
		// A minion may only remove its own node. Do not remove that node instead, because the minion asked to remove a
		// different node.
		drop("the event names another node, and a minion may only declassify itself")
	default:
		b.w.Announce(what, e.Minion, api.Classification{})
	}
}
