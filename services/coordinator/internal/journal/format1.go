package journal

// This file holds all that the coordinator knows of stored format 1. Messages are converted in memory as they are read,
// and are never rewritten. So a run that spans an upgrade has records in both formats.
//
// Format 1 differs from format 2 in these ways that need a conversion:
//   - A plan did not describe its actions.
//   - A result had no outputs. The fingerprint of a Salt minion's key was a field of the result.
//   - Workers stored no notes. So each try gets a note which warns of that.
//   - The cursor did not hold the time.
//
// Format 1 also had no marks and no plan text, and named files by their plain hashes. The first leader of format 2 writes
// marks for the unfinished runs.

import (
	"bytes"
	"encoding/json"
	"strings"
	"time"

	"github.com/muster-fleet/muster/internal/text/quickjson"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/coordinator/internal/core"
)

// format1Result holds the field that a result had in format 1, and that api.Result no longer has.
type format1Result struct {
	Fingerprint string `json:"fingerprint"`
}

// format1Record has the same JSON structure as a record, but only the fields that hold results.
type format1Record struct {
	Result format1Result `json:"result"`
	Start  struct {
		Kept []struct {
			Result format1Result `json:"result"`
		} `json:"kept"`
	} `json:"start"`
	Summary struct {
		Stages []struct {
			Targets []format1Result `json:"targets"`
		} `json:"stages"`
	} `json:"summary"`
}

// unmarshalRecord decodes a stored record, and converts it if it is in format 1.
func unmarshalRecord(data []byte) (stored, error) {
	var rec stored
	if err := json.Unmarshal(data, &rec); err != nil || rec.V != 1 {
		return rec, err
	}
	// rec and old are decoded from the same JSON, so an index into one of rec's lists is also valid in old.
	var old format1Record
	if err := json.Unmarshal(data, &old); err != nil {
		return rec, err
	}
	if rec.Kind == api.KindTry {
		rec.Notes = task.Format1Try{Number: rec.Try, Opened: rec.Time}.Notes()
	}
	if rec.Result != nil {
		old.Result.addOutputs(rec.Result)
	}
	if rec.Start != nil {
		describeFormat1Actions(rec.Start)
		for i := range rec.Start.Kept {
			old.Start.Kept[i].Result.addOutputs(&rec.Start.Kept[i].Result)
		}
	}
	if rec.Summary != nil {
		for i, stage := range rec.Summary.Stages {
			for j := range stage.Targets {
				old.Summary.Stages[i].Targets[j].addOutputs(&stage.Targets[j].Result)
			}
		}
	}
	return rec, nil
}

// LastLed returns Cursor.LastLed. For a cursor of format 1, it returns when NATS stored the cursor, but no time after now.
// That may be too early, since an idle leader did not commit. So a target can gain time, but an upgrade costs it none.
func (j *Journal) LastLed(now time.Time) time.Time {
	if j.Cursor.LastLed.IsZero() && j.cursorStoredAt.Before(now) {
		return j.cursorStoredAt
	}
	return j.Cursor.LastLed
}

// UnmarshalOutcome decodes a worker's event. The event may date from before an upgrade, and then is converted.
// Events carry no version, so an event without outputs is treated as format 1.
func UnmarshalOutcome(data []byte) (api.Event[api.Outcome], error) {
	var event api.Event[api.Outcome]
	if err := quickjson.Unmarshal(data, &event); err != nil || len(event.Data.Outputs) > 0 {
		return event, err
	}
	var old api.Event[format1Result]
	if bytes.Contains(data, []byte(`"fingerprint"`)) { // most events lack the field, and need not be decoded twice
		if err := json.Unmarshal(data, &old); err != nil {
			return event, err
		}
	}
	old.Data.addOutputs(&event.Data.Result)
	return event, nil
}

// addOutputs gives a result the outputs "fingerprint" and "address". Like the coordinator of format 1, it ignores
// a value that is malformed.
func (old format1Result) addOutputs(result *api.Result) {
	outputs := map[string]any{}
	if api.CheckName(old.Fingerprint) == nil {
		outputs["fingerprint"] = old.Fingerprint
	}
	if api.CheckName(strings.TrimLeft(result.Address, ":")) == nil {
		outputs["address"] = result.Address
	}
	if len(outputs) > 0 {
		result.Outputs = outputs
	}
}

func describeFormat1Actions(start *core.Start) {
	if start.Plan == nil {
		return
	}
	known := format1Actions()
	start.Plan.Actions = map[string]action.Traits{}
	for _, stage := range start.Plan.Stages {
		if traits, ok := known[stage.Action]; ok {
			start.Plan.Actions[stage.Action] = traits
		}
	}
}

// format1Actions describes the actions that existed in format 1. The table is part of that format, so never add an
// action to it.
func format1Actions() map[string]action.Traits {
	all := map[string]action.Traits{}
	add := func(traits action.Traits, effect action.Effect, names ...string) {
		traits.Effect = effect
		for _, name := range names {
			all[name] = traits
		}
	}
	of := func(name, noun string) action.Traits {
		return action.Traits{Service: action.Service{Name: name, Noun: noun}}
	}
	maas, vm, salt := of("maas-watcher", "machine"), of("kvm-provisioner", "vm"), of("salt-bridge", "minion")
	kube, registered := of("kube-watcher", "object"), salt
	vm.NeedsParent = true
	registered.Inputs = []string{"fingerprint"}

	add(maas, action.Changes, "maas.enlist", "maas.configure", "maas.deploy", "maas.release")
	add(maas, action.Remedies, "maas.wait")
	add(vm, action.Changes, "vm.present", "vm.absent")
	add(vm, action.Waits, "vm.wait")
	add(registered, action.Changes, "salt.registered")
	add(salt, action.Changes, "salt.refresh", "salt.state", "salt.key_absent")
	add(salt, action.Waits, "salt.reachable")
	add(of("reclass", "model"), action.Changes, "reclass.node_present", "reclass.dynamic_node_present", "reclass.node_absent",
		"reclass.cluster_meta_present", "reclass.cluster_meta_absent", "reclass.generate")
	add(kube, action.Changes, "k8s.apply", "k8s.delete")
	add(kube, action.Waits, "k8s.wait")
	add(of("port-prober", "port"), action.Waits, "port.wait")
	add(action.Traits{}, action.Waits, "event.wait")
	return all
}
