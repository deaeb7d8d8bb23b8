package files

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"regexp"
	"slices"

	"github.com/minio/highwayhash"
)

// A block is a file of records. All numbers are little-endian, and the checksum leaves out the three lengths.
//
//	length(4) sequence(8) time(8) subjectLength(2) subject [headersLength(4) headers] body checksum(8)
const (
	headSize, sumSize = 22, 8
	maxRecord         = 32 << 20
	hasHeaders        = 1 << 31 // in the length
	tombstone         = 1 << 62 // in the sequence: the record says that this message was deleted
	erased            = 1 << 63 // in the sequence: the message was overwritten
	// No stream gets this far, which rules most bytes out as the start of a record before any checksum is computed.
	maxSequence = 1 << 48
)

var le = binary.LittleEndian

func newHash(key string) hash.Hash64 {
	sum := sha256.Sum256([]byte(key))
	h, _ := highwayhash.New64(sum[:]) // the key has the right size
	return h
}

type record struct {
	size     int
	sequence uint64
	// deleted tells that the record holds no message.
	deleted bool
	// corrected tells that one of its lengths was wrong.
	corrected bool
	headers   []byte
}

// span is a range of a block's bytes.
type span struct{ from, to int }

// readRecord returns the record that data starts with, if that is whole.
func readRecord(data []byte, h hash.Hash64) (record, bool) {
	if len(data) < headSize+sumSize {
		return record{}, false
	}
	return readAs(data, le.Uint32(data), h)
}

// readAs is readRecord with the length field given.
func readAs(data []byte, length uint32, h hash.Hash64) (r record, ok bool) {
	sequence := le.Uint64(data[4:])
	r = record{size: int(length &^ hasHeaders), sequence: sequence &^ (tombstone | erased)}
	r.deleted = r.sequence != sequence
	subjectEnd := headSize + int(le.Uint16(data[20:]))
	rest, end := subjectEnd, r.size-sumSize
	if length&hasHeaders != 0 {
		rest += 4
	}
	if r.sequence > maxSequence || r.size > min(len(data), maxRecord) || rest > end {
		return r, false
	}
	h.Reset()
	h.Write(data[4:20])
	h.Write(data[headSize:subjectEnd])
	h.Write(data[rest:end])
	if h.Sum64() != le.Uint64(data[end:]) {
		return r, false
	}
	// A wrong length of the headers, or of the subject if there are none, leaves the checksum right.
	// NATS would serve such a message split in the wrong place, so the length is put right in data.
	if length&hasHeaders != 0 {
		if blank := bytes.Index(data[rest:end], blankLine); blank >= 0 {
			r.headers = data[rest : rest+blank+len(blankLine)]
			r.corrected = le.Uint32(data[subjectEnd:]) != uint32(len(r.headers))
			le.PutUint32(data[subjectEnd:], uint32(len(r.headers)))
		}
	} else if data[subjectEnd] != '{' || bytes.IndexByte(data[headSize:subjectEnd], '{') >= 0 {
		if start := subjectAndJSON.Find(data[headSize:end]); start != nil {
			r.corrected = true
			le.PutUint16(data[20:], uint16(len(start)-1))
		}
	}
	return r, true
}

var (
	blankLine      = []byte("\r\n\r\n")
	subjectAndJSON = regexp.MustCompile(`^muster\.(cmd\.run\.(start|retry|cancel)|log\.cursor|mark\.[\w.-]+)\{`)
)

// scan calls each for every whole record of a block, and returns the ranges that hold none.
func scan(data []byte, h hash.Hash64, each func(offset int, r record)) (bad []span) {
	for at, wasWhole := 0, true; at < len(data); {
		r, whole := readRecord(data[at:], h)
		switch {
		case whole:
			each(at, r)
			at += r.size
		case wasWhole:
			bad = append(bad, span{at, at + 1})
			at++
		default:
			at++
			bad[len(bad)-1].to = at
		}
		wasWhole = whole
	}
	return bad
}

// torn tells whether the bytes that end a stream are the start of a record whose write was cut short.
// A whole record with a wrong length is not, and neither is one whose sequence cannot follow last.
func torn(tail []byte, last uint64, h hash.Hash64) bool {
	if len(tail) < headSize {
		return true
	}
	if !slices.ContainsFunc(tail, func(b byte) bool { return b != 0 }) {
		return true // after a power cut, a file may have grown without its data
	}
	size, sequence := int(le.Uint32(tail)&^hasHeaders), le.Uint64(tail[4:])
	deletes := sequence&tombstone != 0 && size == headSize+sumSize
	if size <= len(tail) || size > maxRecord || !deletes && last != 0 && sequence != last+1 {
		return false
	}
	_, plain := readAs(tail, uint32(len(tail)), h)
	_, withHeaders := readAs(tail, uint32(len(tail))|hasHeaders, h)
	return !plain && !withHeaders
}
