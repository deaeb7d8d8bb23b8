package salt

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// mask is the placeholder that a Salt 3008 minion returns instead of a pillar value.
const mask = "**********"

// Pillar maps paths such as salt:control:enabled to pillar values. Salt returns an empty string for a path that does
// not exist.
type Pillar map[string]json.RawMessage

// Masked reports whether the minion hid any of the values behind the placeholder "**********".
func (p Pillar) Masked() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(p)), func(value json.RawMessage) bool {
		return strings.Contains(string(value), mask)
	})
}

// Pillar returns the values at the given paths in each minion's pillar. A Salt 3008 minion masks every value that is
// not empty or false.
//
// Avoid paths that contain secrets. Each value, with everything nested in it, is sent over the master's event bus and
// stays in the job cache.
func (c *Client) Pillar(ctx context.Context, minions []string, paths ...string) (Answers[Pillar], error) {
	return ask[Pillar](ctx, c, minions, lowstate{"fun": "pillar.item", "arg": paths})
}

// UnmaskedPillar is like Pillar, but returns the real values instead of masked values. A Salt 3007 minion rejects the
// unmask argument, so the first request omits that argument. A second request, with unmask, goes only to the minions
// that returned masked values.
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

// PillarKeys returns the keys of the map at path in each minion's pillar, without fetching the values. If the map does
// not exist, the minion's list is empty.
func (c *Client) PillarKeys(ctx context.Context, minions []string, path string) (Answers[[]string], error) {
	raw, err := ask[[]json.RawMessage](ctx, c, minions, lowstate{"fun": "pillar.keys", "arg": []string{path}})
	answers := Answers[[]string]{Values: map[string][]string{}, Errors: raw.Errors}
	for id, keys := range raw.Values {
		answers.Values[id] = make([]string, len(keys))
		for i, key := range keys {
			answers.Values[id][i] = scalar(key)
		}
	}
	for id, answer := range raw.Errors {
		if strings.Contains(scalar(answer.Value), "Pillar key not found") {
			answers.Values[id] = nil
			delete(answers.Errors, id)
		}
	}
	return answers, err
}
