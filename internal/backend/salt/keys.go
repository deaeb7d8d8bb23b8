package salt

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
)

// Key says which of the master's key lists contain a minion id. The zero value means that the master has no key for the
// id.
type Key struct {
	Accepted, Pending, Rejected bool
	// Denied means that a second, different key was presented for the id, for example after the host was rebuilt.
	Denied bool
}

// Keys returns the master's keys by minion id.
func (c *Client) Keys(ctx context.Context) (map[string]Key, error) {
	return c.keyLists(ctx, lowstate{"fun": "key.list_all"})
}

// Accept accepts the pending keys of the given minions, and returns the resulting state of their keys.
func (c *Client) Accept(ctx context.Context, ids ...string) (map[string]Key, error) {
	return c.changeKeys(ctx, "key.accept", ids)
}

// Delete deletes every key of the given minions, and returns the resulting state of their keys.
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

// matchExactly builds the match argument of Salt's key functions. The argument is a comma-separated list of globs, so
// matchExactly rejects any id that could match other minions.
func matchExactly(ids []string) (string, error) {
	for _, id := range ids {
		if id == "" || strings.ContainsAny(id, "*?[],") {
			return "", fmt.Errorf("%q is not a valid minion id: an id must not be empty or contain any of * ? [ ] ,", id)
		}
	}
	return strings.Join(ids, ","), nil
}

// keyLists calls a key function that returns the master's key lists, and regroups the lists by minion id.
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

// Fingerprints returns two fingerprints for each minion's accepted or pending key: first as the master computes it,
// then as the minion does. The two can differ, because a Salt 3008 master hashes the whole PEM text while a minion
// hashes only the base64 lines.
func (c *Client) Fingerprints(ctx context.Context, ids ...string) (map[string][]string, error) {
	match, err := matchExactly(ids)
	if err != nil {
		return nil, err
	}
	var fingerprints, pems struct {
		Accepted map[string]string `json:"minions"`
		Pending  map[string]string `json:"minions_pre"`
	}
	if err := c.wheel(ctx, lowstate{"fun": "key.finger", "match": match, "hash_type": "sha256"}, &fingerprints); err != nil {
		return nil, err
	}
	if err := c.wheel(ctx, lowstate{"fun": "key.print", "match": match}, &pems); err != nil {
		return nil, err
	}
	found := map[string][]string{}
	for _, id := range ids {
		// The key may have been accepted between the two requests, so check both the accepted and the pending list. In each
		// response, only one of the lists has the key and the other gives "". Concatenating them picks whichever is set.
		fingerprint := fingerprints.Accepted[id] + fingerprints.Pending[id]
		pem := pems.Accepted[id] + pems.Pending[id]
		if fingerprint != "" {
			found[id] = []string{fingerprint, minionFingerprint(pem)}
		}
	}
	return found, nil
}

// minionFingerprint computes a key's fingerprint as a minion does: the SHA-256 of the base64 lines of the PEM text.
func minionFingerprint(pem string) string {
	hash := sha256.New()
	for line := range strings.Lines(pem) {
		line = strings.TrimSpace(line)
		if line != "" && !strings.HasPrefix(line, "-----") {
			fmt.Fprintln(hash, line)
		}
	}
	return strings.ReplaceAll(fmt.Sprintf("% x", hash.Sum(nil)), " ", ":")
}

// wheel calls a function on the master through the wheel client. If the function raises an exception, salt-api still
// responds with HTTP 200, and the result is the exception's text.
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
