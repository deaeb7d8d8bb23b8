package bridge

import (
	"bytes"
	"encoding/json"
	"maps"
	"strings"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/pkg/api"
)

// maxNodeData keeps a minion from sending more than the bus can carry.
const maxNodeData = 64 << 10

// classifications are the events of salt-formula-reclass, by their tags.
var classifications = map[string]string{
	"reclass/minion/classify":   api.WhatClassify,
	"reclass/minion/declassify": api.WhatDeclassify,
}

// relay publishes a minion's request for a place in the model. It is always about the sender, whatever the data says.
func (b *bridge) relay(e salt.Event) {
	what, ok := classifications[e.Tag]
	if !ok || !b.Classify {
		return
	}
	var data map[string]any
	decoder := json.NewDecoder(bytes.NewReader(e.Data))
	decoder.UseNumber()
	drop := func(why string) { b.w.Log().Warn().Str("minion", e.Minion).Msgf("dropping its %s: %s", e.Tag, why) }
	switch {
	case len(e.Data) > maxNodeData || decoder.Decode(&data) != nil:
		drop("the data must be a map of at most 64 KiB")
	case what == api.WhatClassify:
		// Salt adds the arguments of the job that sent the event, as __pub_fun and the like.
		maps.DeleteFunc(data, func(key string, _ any) bool { return strings.HasPrefix(key, "__") })
		b.w.Announce(what, e.Minion, api.Classification{NodeData: data})
	case data["name"] != nil && data["name"] != e.Minion:
		drop("it names another node") // and cannot have meant to remove its own
	default:
		b.w.Announce(what, e.Minion, api.Classification{})
	}
}
