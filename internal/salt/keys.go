package salt

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// Key is what the master holds for one minion id. The zero value means nothing.
type Key struct {
	Accepted, Pending, Rejected bool
	// Denied tells that a second, different key was presented for the id, as after a rebuild.
	Denied bool
}

type keyLists struct {
	Accepted []string `json:"minions"`
	Pending  []string `json:"minions_pre"`
	Rejected []string `json:"minions_rejected"`
	Denied   []string `json:"minions_denied"`
}

// Keys returns the master's keys by minion id.
func (c *Client) Keys(ctx context.Context) (map[string]Key, error) {
	lists, err := c.wheel(ctx, lowstate{"fun": "key.list_all"})
	if err != nil {
		return nil, err
	}
	keys := map[string]Key{}
	mark := func(ids []string, set func(*Key)) {
		for _, id := range ids {
			key := keys[id]
			set(&key)
			keys[id] = key
		}
	}
	mark(lists.Accepted, func(k *Key) { k.Accepted = true })
	mark(lists.Pending, func(k *Key) { k.Pending = true })
	mark(lists.Rejected, func(k *Key) { k.Rejected = true })
	mark(lists.Denied, func(k *Key) { k.Denied = true })
	return keys, nil
}

// Accept accepts the pending key of one minion.
func (c *Client) Accept(ctx context.Context, id string) error {
	// key.accept has no list target: it takes globs, separated by commas.
	if id == "" || strings.ContainsAny(id, "*?[],") {
		return fmt.Errorf("%q is not the id of one minion", id)
	}
	lists, err := c.wheel(ctx, lowstate{"fun": "key.accept", "match": id})
	if err == nil && !slices.Contains(lists.Accepted, id) {
		return fmt.Errorf("the master did not accept a key for %s", id)
	}
	return err
}

// wheel calls a key function. The master reports an exception as text, under HTTP 200.
func (c *Client) wheel(ctx context.Context, low lowstate) (keyLists, error) {
	var answer struct {
		Data struct {
			Success bool
			Return  json.RawMessage
		}
	}
	var lists keyLists
	low["client"] = "wheel"
	if err := c.run(ctx, low, &answer); err != nil {
		return lists, err
	}
	if !answer.Data.Success || json.Unmarshal(answer.Data.Return, &lists) != nil {
		return lists, fmt.Errorf("%s failed on the master: %.300s", low["fun"], answer.Data.Return)
	}
	return lists, nil
}
