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

// A block is one of a stream's N.blk files. It holds a sequence of records in this format, with sizes in bytes:
//
//	length(4) sequence(8) time(8) subjectLength(2) subject [headersLength(4) headers] body checksum(8)
//
// All numbers are little-endian. The checksum does not cover the three length fields.
const (
	headSize, sumSize = 22, 8
	maxRecord         = 32 << 20
	hasHeaders        = 1 << 31 // flag in the length field
	tombstone         = 1 << 62 // flag in the sequence field: the message with this sequence number was deleted
	erased            = 1 << 63 // flag in the sequence field: the message's content was overwritten
	// maxSequence is higher than any real sequence number. It lets scan reject most invalid offsets without computing a
	// checksum.
	maxSequence = 1 << 48
)

var le = binary.LittleEndian

func newHash(key string) hash.Hash64 {
	sum := sha256.Sum256([]byte(key))
	h, _ := highwayhash.New64(sum[:]) // fails only if the key is not 32 bytes long
	return h
}

type record struct {
	size     int
	sequence uint64
	// deleted means that the record is a tombstone or was erased, so it holds no message.
	deleted bool
	// corrected means that the record's subject length or headers length was wrong, and was corrected in memory.
	corrected bool
	headers   []byte
}

// span is a range of bytes in a block. It includes from and excludes to.
type span struct{ from, to int }

// readRecord parses the record at the start of data. It returns false if the record is incomplete or its checksum is
// wrong.
func readRecord(data []byte, h hash.Hash64) (record, bool) {
	if len(data) < headSize+sumSize {
		return record{}, false
	}
	return readWithLength(data, le.Uint32(data), h)
}

// readWithLength is like readRecord, but uses the given length instead of the record's length field. It corrects a
// wrong subject length or headers length in data itself.
func readWithLength(data []byte, length uint32, h hash.Hash64) (r record, ok bool) {
	sequence := le.Uint64(data[4:])
	r = record{size: int(length &^ hasHeaders), sequence: sequence &^ (tombstone | erased)}
	r.deleted = r.sequence != sequence
	subjectEnd := headSize + int(le.Uint16(data[20:]))
	payloadStart, end := subjectEnd, r.size-sumSize
	if length&hasHeaders != 0 {
		payloadStart += 4
	}
	if r.sequence > maxSequence || r.size > min(len(data), maxRecord) || payloadStart > end {
		return r, false
	}
	h.Reset()
	h.Write(data[4:20])
	h.Write(data[headSize:subjectEnd])
	h.Write(data[payloadStart:end])
	if h.Sum64() != le.Uint64(data[end:]) {
		return r, false
	}
	// The checksum cannot detect a wrong headers length, or a wrong subject length in a record without headers. NATS would
	// split such a message in the wrong place. So find the real boundary from the content, and correct the length in data.
	if length&hasHeaders != 0 {
		if blank := bytes.Index(data[payloadStart:end], blankLine); blank >= 0 {
			r.headers = data[payloadStart : payloadStart+blank+len(blankLine)]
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
	// blankLine ends a message's headers.
	blankLine = []byte("\r\n\r\n")
	// subjectAndJSON matches the subject of one of muster's messages without headers, plus the "{" that starts the body.
	subjectAndJSON = regexp.MustCompile(`^muster\.((by\.\w+\.[^.{]+\.)?cmd\.run\.[a-z]+|log\.cursor|mark\.[\w.-]+)\{`)
)

// scan calls each for every valid record in a block, and returns the byte ranges that are not part of a valid record.
func scan(data []byte, h hash.Hash64, each func(offset int, r record)) (bad []span) {
	previousValid := true
	for at := 0; at < len(data); {
		r, valid := readRecord(data[at:], h)
		switch {
		case valid:
			each(at, r)
			at += r.size
		case previousValid:
			bad = append(bad, span{at, at + 1})
			at++
		default:
			at++
			bad[len(bad)-1].to = at
		}
		previousValid = valid
	}
	return bad
}

// isTornWrite reports whether the invalid bytes at the end of a stream are a record that a crash left partly written.
// It returns false for signs of corruption: a complete record with a wrong length, or a sequence number that does not
// follow last.
func isTornWrite(tail []byte, last uint64, h hash.Hash64) bool {
	if len(tail) < headSize {
		return true
	}
	if !slices.ContainsFunc(tail, func(b byte) bool { return b != 0 }) {
		return true // after a power cut, a file may have its new size but only zeros for the new data
	}
	size, sequence := int(le.Uint32(tail)&^hasHeaders), le.Uint64(tail[4:])
	isTombstone := sequence&tombstone != 0 && size == headSize+sumSize
	outOfSequence := !isTombstone && last != 0 && sequence != last+1
	if size <= len(tail) || size > maxRecord || outOfSequence {
		return false
	}
	_, plain := readWithLength(tail, uint32(len(tail)), h)
	_, withHeaders := readWithLength(tail, uint32(len(tail))|hasHeaders, h)
	return !plain && !withHeaders
}
