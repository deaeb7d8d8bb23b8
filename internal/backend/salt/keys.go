package salt

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
)

// Key is what the master holds for one minion id. The zero value means nothing.
type Key struct {
	Accepted, Pending, Rejected bool
	// Denied tells that a second, different key was presented for the id, as after a rebuild.
	Denied bool
}

// Keys returns the master's keys by minion id.
func (c *Client) Keys(ctx context.Context) (map[string]Key, error) {
	return c.keyLists(ctx, lowstate{"fun": "key.list_all"})
}

// Accept accepts the pending keys of some minions, and returns what the master holds for them afterwards.
func (c *Client) Accept(ctx context.Context, ids ...string) (map[string]Key, error) {
	return c.changeKeys(ctx, "key.accept", ids)
}

// Delete deletes every key of some minions, and returns what the master holds for them afterwards.
func (c *Client) Delete(ctx context.Context, ids ...string) (map[string]Key, error) {
	return c.changeKeys(ctx, "key.delete", ids)
}

func (c *Client) changeKeys(ctx context.Context, function string, ids []string) (map[string]Key, error) {
	match, err := matchExactly(ids)
	if err != nil {
		return nil, err
	}
	return c.keyLists(ctx, lowstate{"fun": function, "match": match})
}

// matchExactly stands in for a list target, which the key functions lack: they take globs, separated by commas.
func matchExactly(ids []string) (string, error) {
	for _, id := range ids {
		if id == "" || strings.ContainsAny(id, "*?[],") {
			return "", fmt.Errorf("%q is not the id of one minion", id)
		}
	}
	return strings.Join(ids, ","), nil
}

func (c *Client) keyLists(ctx context.Context, low lowstate) (map[string]Key, error) {
	var lists struct {
		Accepted []string `json:"minions"`
		Pending  []string `json:"minions_pre"`
		Rejected []string `json:"minions_rejected"`
		Denied   []string `json:"minions_denied"`
	}
	if err := c.wheel(ctx, low, &lists); err != nil {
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

// Fingerprints returns those of each minion's accepted or pending key. A key has two, since Salt 3008's master hashes
// the whole PEM text and a minion only its base64 lines. The master's comes first.
func (c *Client) Fingerprints(ctx context.Context, ids ...string) (map[string][]string, error) {
	match, err := matchExactly(ids)
	if err != nil {
		return nil, err
	}
	var fingers, texts struct {
		Accepted map[string]string `json:"minions"`
		Pending  map[string]string `json:"minions_pre"`
	}
	if err := c.wheel(ctx, lowstate{"fun": "key.finger", "match": match, "hash_type": "sha256"}, &fingers); err != nil {
		return nil, err
	}
	if err := c.wheel(ctx, lowstate{"fun": "key.print", "match": match}, &texts); err != nil {
		return nil, err
	}
	found := map[string][]string{}
	for _, id := range ids {
		// A key may have been accepted between the two requests, but is in one list in each answer.
		if finger, text := fingers.Accepted[id]+fingers.Pending[id], texts.Accepted[id]+texts.Pending[id]; finger != "" {
			found[id] = []string{finger, minionFingerprint(text)}
		}
	}
	return found, nil
}

func minionFingerprint(pem string) string {
	hash := sha256.New()
	for line := range strings.Lines(pem) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "-----") {
			fmt.Fprintln(hash, line)
		}
	}
	return strings.ReplaceAll(fmt.Sprintf("% x", hash.Sum(nil)), " ", ":")
}

// wheel calls a key function. The master reports an exception as text, under HTTP 200.
func (c *Client) wheel(ctx context.Context, low lowstate, out any) error {
	var answer struct {
		Data struct {
			Success bool
			Return  json.RawMessage
		}
	}
	low["client"] = "wheel"
	if err := c.run(ctx, low, &answer); err != nil {
		return err
	}
	if !answer.Data.Success || json.Unmarshal(answer.Data.Return, out) != nil {
		return fmt.Errorf("%s failed on the master: %s", low["fun"], answer.Data.Return)
	}
	return nil
}
