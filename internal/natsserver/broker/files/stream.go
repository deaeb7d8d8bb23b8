// Package files checks and mends the files of a stream before NATS opens them.
//
// NATS cuts a block at its first bad record, which destroys the evidence and every good record after it. It may also
// notice a bad record only when that is read. So this package reads the format that nats-server's filestore.go writes,
// without encryption or compression. Its tests hold it to the version in go.mod.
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

// Stream is what Check found in a stream's directory.
type Stream struct {
	Name string
	// Exists is false if there is no such directory.
	Exists bool
	// Last is the highest sequence that the stream will have once it is mended.
	Last uint64
	// Losses describe the records that cannot be read. Flaws describe what Mend puts right without a loss.
	Losses, Flaws []string

	dir, blockDir string
	blocks        []int
	sizes         map[int]int
	// drop lists, for each block that must be written anew, the ranges to leave out.
	drop      map[int][]span
	badMeta   bool
	consumers []string // those whose settings are damaged
}

// Check reads every record of the stream in dir, and changes nothing.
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
	whole, err := metaIsWhole(s.dir, s.Name)
	if s.badMeta = !whole; s.badMeta {
		s.Flaws = append(s.Flaws, metaFile+" does not match "+sumFile)
	}
	// NATS stops a whole stream for the sake of one consumer whose settings it does not understand.
	consumers, _ := os.ReadDir(filepath.Join(s.dir, "obs")) // muster's own consumers have no files
	for _, consumer := range consumers {
		dir := filepath.Join(s.dir, "obs", consumer.Name())
		if whole, err := metaIsWhole(dir, s.Name+"/"+consumer.Name()); !whole && err == nil {
			s.consumers = append(s.consumers, dir)
			s.Flaws = append(s.Flaws, "the consumer "+consumer.Name()+" is unreadable")
		}
	}
	return err
}

func metaIsWhole(dir, key string) (bool, error) {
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
	// A purge that was cut short has left what is to remain in the first of these.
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

// FullBlocks lists the blocks of the stream in dir that NATS has finished writing to, oldest first. NATS may be running.
func FullBlocks(dir string) ([]int, error) {
	s := &Stream{dir: dir}
	if err := s.listBlocks(); err != nil || len(s.blocks) == 0 {
		return nil, err
	}
	return s.blocks[:len(s.blocks)-1], nil
}

// Lacks tells whether a block is missing or empty.
func (s *Stream) Lacks(block int) bool { return s.sizes[block] == 0 }

func (s *Stream) blockPath(block int) string {
	return filepath.Join(s.blockDir, fmt.Sprint(block, ".blk"))
}

// batch is where an atomic batch begins whose last message has not been seen yet.
type batch struct {
	block, offset int
	lastBefore    uint64
}

func (s *Stream) checkBlocks() error {
	if err := s.listBlocks(); err != nil {
		return err
	}
	var open *batch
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
				open = &batch{block, offset, s.Last}
			}
			s.Last = max(s.Last, r.sequence)
			if r.corrected {
				s.drop[block] = nil
				s.Flaws = append(s.Flaws, fmt.Sprintf("message %d has a wrong length in it", r.sequence))
			}
		})
		if len(bad) == 0 {
			continue
		}
		s.drop[block] = bad
		if first := bad[0]; i < len(s.blocks)-1 || first.to < len(data) || !torn(data[first.from:], s.Last, h) {
			s.Losses = append(s.Losses, fmt.Sprintf("%d.blk is unreadable at byte %d", block, first.from))
		}
	}
	// A commit without its end was never acknowledged. NATS would finish it from a copy, but keeps half of it if
	// that copy is damaged or the disk is full.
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

// Affected lists the files that Mend changes or removes, and the last block, which is where a stream is cut short.
func (s *Stream) Affected() []string {
	paths := []string{filepath.Join(s.dir, metaFile), filepath.Join(s.dir, sumFile), filepath.Join(s.blockDir, indexFile)}
	for i, block := range s.blocks {
		if _, changes := s.drop[block]; changes || i == len(s.blocks)-1 {
			paths = append(paths, s.blockPath(block))
		}
	}
	for _, consumer := range s.consumers {
		paths = append(paths, filepath.Join(consumer, metaFile))
	}
	return paths
}

// All lists the files that Remove removes, apart from those that NATS makes anew.
func (s *Stream) All() []string {
	paths := s.Affected()
	for _, block := range s.blocks {
		if path := s.blockPath(block); !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// Mend leaves every record that is whole, and nothing for NATS to cut. Damaged settings give way to the plainest ones,
// which the caller must update. After a crash in the middle of Mend, Check finds what is left to do.
func (s *Stream) Mend() error {
	if len(s.drop) > 0 {
		if err := s.DropIndex(); err != nil {
			return err
		}
	}
	for _, block := range slices.Backward(s.blocks) { // so that what is left of a batch is always its start
		if drop, changes := s.drop[block]; changes {
			if err := s.rewrite(block, drop); err != nil {
				return err
			}
		}
	}
	for _, consumer := range s.consumers {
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

// DropIndex makes NATS read the blocks, and not trust its summary of what they once held.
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

// Remove deletes the stream in one step.
func (s *Stream) Remove() error {
	if !s.Exists {
		return nil
	}
	hidden := filepath.Join(filepath.Dir(s.dir), "."+s.Name) // NATS finishes the removal of such a directory
	if err := errors.Join(os.RemoveAll(hidden), os.Rename(s.dir, hidden)); err != nil {
		return err
	}
	return os.RemoveAll(hidden)
}
