package salt

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// mask is what a 3008 minion gives in place of a pillar value.
const mask = "**********"

// Pillar holds values by paths such as salt:control:enabled. One that is not there is an empty string.
type Pillar map[string]json.RawMessage

// Masked tells whether the minion has hidden any of the values.
func (p Pillar) Masked() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(p)), func(value json.RawMessage) bool {
		return strings.Contains(string(value), mask)
	})
}

// Pillar returns some of each minion's pillar values. A 3008 minion masks all but the empty and the false ones.
//
// The values cross the master's event bus, with all that is nested in them, and stay in its job cache.
func (c *Client) Pillar(ctx context.Context, minions []string, paths ...string) (Answers[Pillar], error) {
	return ask[Pillar](ctx, c, minions, lowstate{"fun": "pillar.item", "arg": paths})
}

// UnmaskedPillar is Pillar with the values in the clear. Only the minions that mask are asked to unmask, since a 3007
// minion refuses that argument.
func (c *Client) UnmaskedPillar(ctx context.Context, minions []string, paths ...string) (Answers[Pillar], error) {
	answers, err := c.Pillar(ctx, minions, paths...)
	var masking []string
	for id, pillar := range answers.Values {
		if pillar.Masked() {
			masking = append(masking, id)
			delete(answers.Values, id)
		}
	}
	if err != nil || masking == nil {
		return answers, err
	}
	unmasked, err := ask[Pillar](ctx, c, masking, lowstate{
		"fun": "pillar.item", "arg": paths, "kwarg": map[string]any{"unmask": true},
	})
	maps.Copy(answers.Values, unmasked.Values)
	maps.Copy(answers.Errors, unmasked.Errors)
	return answers, err
}

// PillarKeys returns the keys of a map in each minion's pillar, and none of its values. A missing map has no keys.
func (c *Client) PillarKeys(ctx context.Context, minions []string, path string) (Answers[[]string], error) {
	raw, err := ask[[]json.RawMessage](ctx, c, minions, lowstate{"fun": "pillar.keys", "arg": []string{path}})
	answers := Answers[[]string]{Values: map[string][]string{}, Errors: raw.Errors}
	for id, keys := range raw.Values {
		answers.Values[id] = make([]string, len(keys))
		for i, key := range keys {
			answers.Values[id][i] = scalar(key)
		}
	}
	for id, text := range raw.Errors {
		if strings.Contains(text, "Pillar key not found") {
			answers.Values[id] = nil
			delete(answers.Errors, id)
		}
	}
	return answers, err
}
