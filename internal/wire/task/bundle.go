package task

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/muster-fleet/muster/internal/text/quickjson"
)

// Version is the current format of a stored Bundle.
const Version = 2

// Address says which worker a Bundle is for, and which run it is about.
type Address struct{ Service, Backend, Run string }

// Filter returns a subject filter for the tasks of all formats. An empty field of the address matches anything.
func (a Address) Filter() string {
	return "muster.task." + cmp.Or(a.Service, "*") + "." + cmp.Or(a.Backend, "*") + "." + cmp.Or(a.Run, "*") + ".>"
}

// Subject returns the subject of the address's bundles. In format 1, the last two tokens were a stage and a target. Because
// they remain, a worker of that format receives the bundle, and logs that it must be upgraded.
func (a Address) Subject() string {
	return strings.Join([]string{"muster.task", a.Service, a.Backend, a.Run, "all", "all"}, ".")
}

// IsSubject tells whether a subject matches the Filter of some address.
func IsSubject(subject string) bool {
	return strings.HasPrefix(subject, "muster.task.") && strings.Count(subject, ".") >= 5
}

// AddressOf returns the address in the subject of a stored task, which must match a Filter.
func AddressOf(subject string) Address {
	tokens := strings.SplitN(subject, ".", 6)
	return Address{Service: tokens[2], Backend: tokens[3], Run: tokens[4]}
}

// Bundle collects messages that are stored together. They take effect in order.
//
// The tries that a stage opens or closes together differ in few fields. So a bundle is a list of groups, each of which has
// one whole message, and those fields of the messages that follow it.
type Bundle struct {
	To     Address
	groups []encodedGroup
	size   int
	// common is what the last group's messages have in common. next only spares Add an allocation.
	common, next Message
}

type group struct {
	First  Message `json:"first"`
	Others []own   `json:"others"`
}

type encodedGroup struct {
	first  []byte
	others [][]byte
}

// own holds the fields in which the messages of a group differ.
type own struct {
	ID      string    `json:"id,omitempty"`
	Target  string    `json:"target"`
	Address string    `json:"address,omitempty"`
	Follows time.Time `json:"follows,omitzero"`
}

func (m Message) with(o own) Message {
	m.ID, m.Target, m.Address, m.Follows = o.ID, o.Target, o.Address, o.Follows
	return m
}

// Add appends a message. It refuses, and returns false, if the bundle is not empty and would grow past limit bytes.
func (b *Bundle) Add(m Message, limit int) bool {
	b.next = m.with(own{})
	// An action may change the maps that it gets, so two tries must not share them.
	joins := len(b.groups) > 0 && m.Inputs == nil && m.Values == nil && m.Notes == nil && reflect.DeepEqual(&b.next, &b.common)
	data := m.encode(joins)
	size := b.size + len(data) + len(",")
	if !joins {
		size += len(`{"first":,"others":[]}`)
	}
	switch {
	case len(b.groups) > 0 && size > limit:
		return false
	case joins:
		last := &b.groups[len(b.groups)-1]
		last.others = append(last.others, data)
	default:
		b.groups, b.common = append(b.groups, encodedGroup{first: data}), b.next
	}
	b.size = size
	return true
}

// encode cannot fail, because a message holds only plain values and JSON.
func (m Message) encode(onlyOwn bool) (data []byte) {
	if onlyOwn {
		data, _ = json.Marshal(own{m.ID, m.Target, m.Address, m.Follows})
	} else {
		data, _ = json.Marshal(m)
	}
	return data
}

// Size returns how many bytes the bundle's groups take.
func (b *Bundle) Size() int { return b.size }

// Encode returns the bundle as it is stored.
func (b *Bundle) Encode() []byte {
	comma, groups := []byte(","), make([][]byte, len(b.groups))
	for i, g := range b.groups {
		groups[i] = slices.Concat([]byte(`{"first":`), g.first, []byte(`,"others":[`), bytes.Join(g.others, comma), []byte("]}"))
	}
	return fmt.Appendf(nil, `{"v":%d,"groups":[%s]}`, Version, bytes.Join(groups, comma))
}

// Decode returns the messages of a stored bundle, or the one message of format 1. It returns an error for a newer format.
func Decode(subject string, data []byte) (iter.Seq[Message], error) {
	var stored struct {
		V      int     `json:"v"`
		Groups []group `json:"groups"`
	}
	err := quickjson.Unmarshal(data, &stored)
	if stored.V > Version {
		err = fmt.Errorf("the task has format %d, but this worker reads only formats up to %d", stored.V, Version)
	}
	if err == nil && stored.V == 1 {
		stored.Groups = make([]group, 1)
		stored.Groups[0].First, err = decodeFormat1(subject, data)
	}
	if err != nil {
		return nil, err
	}
	if len(stored.Groups) == 0 {
		return nil, errors.New("the bundle holds no task")
	}
	return func(yield func(Message) bool) {
		for _, g := range stored.Groups {
			if !yield(g.First) {
				return
			}
			for _, o := range g.Others {
				if !yield(g.First.with(o)) {
					return
				}
			}
		}
	}, nil
}
