// Package files checks and repairs the files of a JetStream stream before NATS opens them.
//
// NATS handles corruption badly. It truncates a block file at the first bad record, which destroys both the evidence
// and all good records after that point. It may also not notice a bad record until the record is read. So this package
// parses the files itself. It reads the format of nats-server's filestore.go, without encryption or compression. The
// tests check the parser against the version of nats-server in go.mod.
package files

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/muster-fleet/muster/pkg/api"
)

const (
	metaFile, sumFile = "meta.inf", "meta.sum"
	indexFile         = "index.db"
)

// Stream is the result of checking a stream's directory.
type Stream struct {
	Name string
	// Exists is false if the stream's directory does not exist.
	Exists bool
	// Last is the highest sequence number that the stream will have after Repair.
	Last uint64
	// Losses describes the damage that has made records unreadable.
	Losses []string
	// Flaws describes the damage that Repair can fix without losing a message.
	Flaws []string

	dir, blockDir string
	blocks        []int
	sizes         map[int]int
	// drop has an entry for each block that Repair must rewrite. The entry lists the byte ranges to leave out, if any.
	drop         map[int][]span
	badMeta      bool
	badConsumers []string // the directories of the consumers whose settings are damaged
}

// Check reads every record of the stream in dir and reports the damage. It does not modify any file.
func Check(dir string) (*Stream, error) {
	s := &Stream{Name: filepath.Base(dir), dir: dir, sizes: map[int]int{}, drop: map[int][]span{}}
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return s, nil
	}
	s.Exists = true
	if err := errors.Join(s.checkSettings(), s.checkBlocks()); err != nil {
		return nil, fmt.Errorf("check the files of %s: %w", s.Name, err)
	}
	return s, nil
}

func (s *Stream) checkSettings() error {
	valid, err := metaIsValid(s.dir, s.Name)
	s.badMeta = !valid
	if s.badMeta {
		s.Flaws = append(s.Flaws, metaFile+" does not match "+sumFile)
	}
	// NATS stops the whole stream if it cannot parse the settings of one consumer, so check the consumers too.
	consumers, _ := os.ReadDir(filepath.Join(s.dir, "obs")) // may not exist: muster's own consumers have no files
	for _, consumer := range consumers {
		dir := filepath.Join(s.dir, "obs", consumer.Name())
		if valid, err := metaIsValid(dir, s.Name+"/"+consumer.Name()); !valid && err == nil {
			s.badConsumers = append(s.badConsumers, dir)
			s.Flaws = append(s.Flaws, "the consumer "+consumer.Name()+" is unreadable")
		}
	}
	return err
}

// metaIsValid reports whether the settings file in dir matches its checksum file. A missing file counts as a mismatch.
func metaIsValid(dir, key string) (bool, error) {
	meta, metaErr := os.ReadFile(filepath.Join(dir, metaFile))
	sum, sumErr := os.ReadFile(filepath.Join(dir, sumFile))
	if err := errors.Join(metaErr, sumErr); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	return bytes.Equal(sum, metaSum(key, meta)), nil
}

func metaSum(key string, meta []byte) []byte {
	h := newHash(key)
	h.Write(meta)
	return hex.AppendEncode(nil, h.Sum(nil))
}

func (s *Stream) listBlocks() error {
	// After an interrupted purge, the blocks to keep are in __new_msgs__ instead of msgs.
	for _, name := range []string{"__new_msgs__", "msgs"} {
		s.blockDir = filepath.Join(s.dir, name)
		entries, err := os.ReadDir(s.blockDir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		for _, entry := range entries {
			digits, isBlock := strings.CutSuffix(entry.Name(), ".blk")
			if block, err := strconv.Atoi(digits); isBlock && err == nil {
				s.blocks = append(s.blocks, block)
			}
		}
		if len(s.blocks) > 0 {
			break
		}
	}
	slices.Sort(s.blocks)
	return nil
}

// FullBlocks returns the numbers of the blocks that NATS has finished writing for the stream in dir, oldest first. It
// is safe to call while NATS is running.
func FullBlocks(dir string) ([]int, error) {
	s := &Stream{dir: dir}
	if err := s.listBlocks(); err != nil || len(s.blocks) == 0 {
		return nil, err
	}
	return s.blocks[:len(s.blocks)-1], nil
}

// BlockMissing reports whether a block file is missing or empty.
func (s *Stream) BlockMissing(block int) bool { return s.sizes[block] == 0 }

func (s *Stream) blockPath(block int) string {
	return filepath.Join(s.blockDir, fmt.Sprint(block, ".blk"))
}

// openBatch records the start of an atomic batch whose last message has not been read yet.
type openBatch struct {
	block, offset int
	lastBefore    uint64 // Stream.Last before the batch
}

func (s *Stream) checkBlocks() error {
	if err := s.listBlocks(); err != nil {
		return err
	}
	var open *openBatch
	var buffer bytes.Buffer
	for i, block := range s.blocks {
		if err := readInto(&buffer, s.blockPath(block)); err != nil {
			return err
		}
		data, h := buffer.Bytes(), newHash(fmt.Sprint(s.Name, "-", block))
		s.sizes[block] = len(data)
		bad := scan(data, h, func(offset int, r record) {
			switch {
			case r.deleted || !bytes.Contains(r.headers, inBatch) || bytes.Contains(r.headers, endsBatch):
				open = nil
			case bytes.Contains(r.headers, beginsBatch):
				open = &openBatch{block, offset, s.Last}
			}
			s.Last = max(s.Last, r.sequence)
			if r.corrected {
				s.drop[block] = nil
				s.Flaws = append(s.Flaws, fmt.Sprintf("message %d has a wrong length field", r.sequence))
			}
		})
		if len(bad) == 0 {
			continue
		}
		s.drop[block] = bad
		// A partly written record at the very end of the stream was never acknowledged, so dropping it loses nothing.
		first := bad[0]
		atStreamEnd := i == len(s.blocks)-1 && first.to >= len(data)
		if !atStreamEnd || !isTornWrite(data[first.from:], s.Last, h) {
			s.Losses = append(s.Losses, fmt.Sprintf("%d.blk is unreadable at byte %d", block, first.from))
		}
	}
	// Drop an atomic batch that lacks its last message. Such a batch was never acknowledged, so nothing is lost. NATS itself
	// would try to complete the batch from a temporary copy. But if that copy were damaged or the disk were full, NATS would
	// keep half of the batch.
	if open != nil && (s.Name == api.StreamLog || s.Name == api.StreamMarks) {
		s.Last = open.lastBefore
		for _, block := range s.blocks[slices.Index(s.blocks, open.block):] {
			s.drop[block] = append(s.drop[block], span{open.offset, s.sizes[block]})
			open.offset = 0
		}
	}
	return nil
}

var (
	inBatch     = []byte("\r\nNats-Batch-Sequence: ")
	beginsBatch = []byte("\r\nNats-Batch-Sequence: 1\r\n")
	endsBatch   = []byte("\r\nNats-Batch-Commit: ")
)

func readInto(buffer *bytes.Buffer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	buffer.Reset()
	_, err = buffer.ReadFrom(file)
	return err
}

// Affected lists the files that Repair may change or remove. It always includes the last block, so that a backup of these
// files shows where a truncated stream ended.
func (s *Stream) Affected() []string {
	paths := []string{filepath.Join(s.dir, metaFile), filepath.Join(s.dir, sumFile), filepath.Join(s.blockDir, indexFile)}
	for i, block := range s.blocks {
		if _, changes := s.drop[block]; changes || i == len(s.blocks)-1 {
			paths = append(paths, s.blockPath(block))
		}
	}
	for _, consumer := range s.badConsumers {
		paths = append(paths, filepath.Join(consumer, metaFile))
	}
	return paths
}

// All lists the files that Remove deletes, except for the files that NATS regenerates.
func (s *Stream) All() []string {
	paths := s.Affected()
	for _, block := range s.blocks {
		if path := s.blockPath(block); !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// Repair keeps every valid record and removes everything else, so that NATS finds nothing to truncate. It deletes
// damaged consumers. It replaces damaged stream settings with minimal settings, which the caller must then update.
//
// If the process crashes during Repair, the next Check finds the remaining damage.
func (s *Stream) Repair() error {
	if len(s.drop) > 0 {
		if err := s.DropIndex(); err != nil {
			return err
		}
	}
	// Go from the last block to the first. After a crash, an incomplete batch then still has its first message, which
	// Check needs in order to find the batch.
	for _, block := range slices.Backward(s.blocks) {
		if drop, changes := s.drop[block]; changes {
			if err := s.rewrite(block, drop); err != nil {
				return err
			}
		}
	}
	for _, consumer := range s.badConsumers {
		if err := os.RemoveAll(consumer); err != nil {
			return err
		}
	}
	if !s.badMeta {
		return nil
	}
	meta := fmt.Appendf(nil, `{"name":%q,"storage":"file"}`, s.Name)
	return errors.Join(
		renameio.WriteFile(filepath.Join(s.dir, metaFile), meta, 0o600),
		renameio.WriteFile(filepath.Join(s.dir, sumFile), metaSum(s.Name, meta), 0o600))
}

// DropIndex deletes the stream's index file. NATS then reads the blocks themselves, instead of trusting an outdated
// summary.
func (s *Stream) DropIndex() error {
	if !s.Exists {
		return nil
	}
	return os.RemoveAll(filepath.Join(s.blockDir, indexFile))
}

func (s *Stream) rewrite(block int, drop []span) error {
	data, err := os.ReadFile(s.blockPath(block))
	if err != nil {
		return err
	}
	var kept []byte
	scan(data, newHash(fmt.Sprint(s.Name, "-", block)), func(offset int, r record) {
		if !slices.ContainsFunc(drop, func(d span) bool { return d.from <= offset && offset < d.to }) {
			kept = append(kept, data[offset:offset+r.size]...)
		}
	})
	return renameio.WriteFile(s.blockPath(block), kept, 0o600, renameio.WithTempDir(s.blockDir))
}

// Remove deletes the stream atomically, by renaming its directory before deleting the files.
func (s *Stream) Remove() error {
	if !s.Exists {
		return nil
	}
	// After a crash, NATS itself deletes a stream directory whose name starts with a dot.
	hidden := filepath.Join(filepath.Dir(s.dir), "."+s.Name)
	if err := errors.Join(os.RemoveAll(hidden), os.Rename(s.dir, hidden)); err != nil {
		return err
	}
	return os.RemoveAll(hidden)
}
