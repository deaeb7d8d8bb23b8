package files

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/testkit/fuzztest"
)

const blockKey = "MUSTER_LOG-1"

// encode returns a record as NATS writes it.
func encode(sequence uint64, subject, headers string, body []byte) []byte {
	fixed := le.AppendUint64(le.AppendUint64(nil, sequence), 0)
	h := newHash(blockKey)
	h.Write(slices.Concat(fixed, []byte(subject+headers), body))
	data, flag := append(le.AppendUint16(append(make([]byte, 4), fixed...), uint16(len(subject))), subject...), uint32(0)
	if headers != "" {
		data, flag = le.AppendUint32(data, uint32(len(headers))), hasHeaders
	}
	data = le.AppendUint64(slices.Concat(data, []byte(headers), body), h.Sum64())
	le.PutUint32(data, uint32(len(data))|flag)
	return data
}

// FuzzBlock overwrites a part of a block, as a bad disk would. A fuzzer cannot guess a checksum, so it gets a valid block.
func FuzzBlock(f *testing.F) {
	f.Add([]byte(`{"run":"job"}`), []byte{0xff}, uint16(0))
	f.Add([]byte(`{}`), []byte{1}, uint16(20))
	f.Add([]byte("\r\n\r\n"), make([]byte, 40), uint16(70))
	f.Add([]byte{}, []byte{30, 0, 0, 0, 4}, uint16(999))
	f.Fuzz(func(t *testing.T, body, damage []byte, at uint16) {
		records := [][]byte{
			encode(1, "muster.log.cursor", "", append([]byte("{"), body...)),
			encode(2, "muster.a", "NATS/1.0\r\nNats-Batch-Sequence: 1\r\n\r\n", body),
			encode(1|tombstone, "", "", nil),
			encode(3, "muster.b", "", body),
		}
		whole := slices.Concat(records...)
		from := min(int(at), len(whole))
		data := slices.Concat(whole[:from], damage, whole[min(from+len(damage), len(whole)):])

		h, kept, covered := newHash(blockKey), []byte(nil), 0
		var bad []span
		fuzztest.Quickly(t, func() {
			bad = scan(data, h, func(offset int, r record) { kept = append(kept, data[offset:offset+r.size]...) })
		})
		for _, s := range bad {
			covered += s.to - s.from
			isTornWrite(data[s.from:], 3, h) // must not panic
		}
		require.Equal(t, len(data), len(kept)+covered, "each byte is kept or reported")
		require.Empty(t, scan(kept, h, func(_ int, r record) { require.False(t, r.corrected) }), "one repair is enough")
		offset := 0
		for i, r := range records {
			if offset+len(r) <= from || offset >= from+len(damage) {
				require.True(t, bytes.Contains(kept, r), "record %d was not damaged, but is lost", i)
			}
			offset += len(r)
		}
		last := records[len(records)-1]
		require.True(t, isTornWrite(last[:int(at)%len(last)], 2, h), "a record that a crash cut short is no damage")
	})
}
