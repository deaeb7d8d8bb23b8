package embedded

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/natsserver/broker"
	"github.com/muster-fleet/muster/internal/natsserver/broker/files"
	"github.com/muster-fleet/muster/internal/wire/lease"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/api"
)

const leasesStream = "KV_" + lease.Bucket

// dataStreams are the streams whose content cannot be recreated. MUSTER_MARKS and the leases are left out, because the
// services can write them again. MUSTER_TEXT is left out, and so is MUSTER_HISTORY, because no run depends on them.
var dataStreams = []string{
	api.StreamLog, api.StreamEvents, api.StreamCommands, "OBJ_" + api.BucketBlobs, "OBJ_" + api.BucketFiles,
}

// inspection is the result of checking a store's files: what is wrong with them, and how to fix it.
type inspection struct {
	Store
	checkpoint checkpoint
	// losses describe lost data. A store with a loss runs nothing until `muster repair` has been run.
	losses []store.Damage
	// warnings describe damage that can be fixed without affecting any run.
	warnings []string
	// damagedFiles are the files to back up before the fixes change them.
	damagedFiles []string
	fixes        []func() error
}

// inspect reads all of the store's files, and changes nothing.
func (s Store) inspect() (*inspection, error) {
	saved, err := s.readCheckpoint()
	in := &inspection{Store: s, checkpoint: saved}
	if errors.Is(err, errBadCheckpoint) {
		in.addWarning(checkpointFile+" is damaged, and is recreated", s.path(checkpointFile))
	} else if err != nil {
		return nil, err
	}
	if err := in.inspectMetadata(); err != nil {
		return nil, err
	}
	lastSeqs := in.checkpoint.LastSeqs
	// Without a checkpoint, nothing lists the streams that must exist. But the leases stream is created last, so if it
	// exists, all the others must exist too.
	if _, err := os.Stat(broker.StreamDir(string(s), leasesStream)); err == nil && lastSeqs == nil {
		lastSeqs = map[string]uint64{}
		for _, name := range dataStreams {
			lastSeqs[name] = 0
		}
	}
	for _, name := range append(slices.Clone(dataStreams), api.StreamMarks, api.StreamText, api.StreamHistory, leasesStream) {
		stream, err := files.Check(broker.StreamDir(string(s), name))
		if err != nil {
			return nil, fmt.Errorf("open the store %s: %w", s, err)
		}
		in.inspectStream(stream, lastSeqs)
	}
	return in, nil
}

func (in *inspection) addWarning(text string, damagedFiles ...string) {
	in.warnings = append(in.warnings, text)
	in.damagedFiles = append(in.damagedFiles, damagedFiles...)
}

func (in *inspection) addLoss(stream, cause string, damagedFiles []string) {
	in.losses = append(in.losses, store.Damage{Stream: stream, Cause: cause})
	in.damagedFiles = append(in.damagedFiles, damagedFiles...)
}

// inspectStream records what is wrong with a stream, and the fixes for it. lastSeqs has an entry for each stream that
// must exist.
func (in *inspection) inspectStream(s *files.Stream, lastSeqs map[string]uint64) {
	loss := in.describeLoss(s, lastSeqs)
	logIsDamaged := hasDamage(in.losses, api.StreamLog) || hasDamage(in.checkpoint.Damage, api.StreamLog)
	switch {
	case loss == "":
		in.fixes = append(in.fixes, s.Repair)
		if len(s.Flaws) > 0 {
			in.addWarning("in "+s.Name+", "+s.Flaws[0]+"; that is fixed, and no message is lost", s.Affected()...)
		}
	case slices.Contains(dataStreams, s.Name):
		in.addLoss(s.Name, loss, s.Affected())
		in.fixes = append(in.fixes, s.DropIndex, s.Repair)
	case s.Name == api.StreamHistory: // it cannot be written again, so whatever is intact stays
		in.addWarning(loss+"; the history has lost entries, and no run is affected", s.Affected()...)
		in.fixes = append(in.fixes, s.DropIndex, s.Repair)
	case s.Name == api.StreamMarks && logIsDamaged:
		loss += ", and the log is damaged too, so muster cannot tell which runs have been lost"
		in.addLoss(s.Name, loss, s.All())
		in.fixes = append(in.fixes, s.Remove)
	default:
		in.addWarning(loss+"; the stream is recreated empty, and no run is affected", s.All()...)
		in.fixes = append(in.fixes, s.Remove)
	}
}

// describeLoss says which messages a stream has lost. It returns "" if the stream has lost none.
func (in *inspection) describeLoss(s *files.Stream, lastSeqs map[string]uint64) string {
	// NATS keeps deleting the oldest events and commands, so it is normal for a stream's oldest block files to be missing.
	// In an object store, any missing file is a loss: before muster deletes objects, aroundSweep takes their files off the
	// expected list.
	expectedBlocks := in.checkpoint.Blocks[s.Name]
	for len(expectedBlocks) > 0 && s.BlockMissing(expectedBlocks[0]) && !isObjectStore(s.Name) {
		expectedBlocks = expectedBlocks[1:]
	}
	lastSeq, mustExist := lastSeqs[s.Name]
	missing := slices.IndexFunc(expectedBlocks, s.BlockMissing)
	switch {
	case mustExist && !s.Exists:
		return s.Name + " has vanished"
	case len(s.Losses) > 0:
		return "in " + s.Name + ", " + s.Losses[0]
	case s.Last < lastSeq:
		return fmt.Sprintf("%s ends at message %d, but %d were stored", s.Name, s.Last, lastSeq)
	case missing >= 0:
		return fmt.Sprintf("in %s, %d.blk has vanished", s.Name, expectedBlocks[missing])
	}
	return ""
}

func hasDamage(all []store.Damage, stream string) bool {
	return slices.ContainsFunc(all, func(d store.Damage) bool { return d.Stream == stream })
}

// inspectMetadata compares store.json with its copy in the checkpoint. A difference is not always damage, because an
// operator replaces store.json to change the passwords. The file counts as damaged if it is not valid JSON, has no secret,
// or differs from the copy in exactly one byte.
func (in *inspection) inspectMetadata() error {
	if in.isDraft() {
		in.checkpoint.Metadata, _ = os.ReadFile(in.path(draftFile)) // Open reads the file again, and reports any error
		return nil
	}
	path := in.path(metadataFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("open the store %s: %w", in.Store, err)
	}
	saved := in.checkpoint.Metadata
	var metadata Metadata
	err = json.Unmarshal(data, &metadata)
	unusable := err != nil || metadata.Secret == ""
	switch {
	case metadata.V > metadataVersion && differInOneByte(data, saved):
		damage := store.Damage{Cause: metadataFile + " names a newer format than it had when it was last opened"}
		return in.completeRepairCommand(damage.Err())
	case metadata.V > metadataVersion:
		_, err := in.Metadata()
		return err
	case saved != nil && (unusable || differInOneByte(data, saved)):
		data = saved
		in.addWarning(metadataFile+" is damaged, and is restored from its copy", path)
	case unusable:
		data, _ = json.Marshal(Metadata{V: metadataVersion, Secret: rand.Text()}) // cannot fail
		in.addWarning(metadataFile+" is damaged, so the passwords are new; see `muster env`", path)
	case saved != nil && !bytes.Equal(data, saved):
		in.addWarning(metadataFile + " has been replaced, so the passwords may be new; see `muster env`")
	}
	in.checkpoint.Metadata = data
	if slices.Contains(in.damagedFiles, path) {
		in.fixes = append(in.fixes, func() error { return in.writeFile(metadataFile, data) })
	}
	return nil
}

func differInOneByte(a, b []byte) bool {
	if len(a) != len(b) {
		return false
	}
	differences := 0
	for i := range a {
		if a[i] != b[i] {
			differences++
		}
	}
	return differences == 1
}

// applyFixes backs up the damaged files, records the losses in the checkpoint, and only then changes the files.
// So after a crash at any point, the next process finds either the damage itself or the record of it.
func (in *inspection) applyFixes(log zerolog.Logger) error {
	backupDir, err := in.backUpDamagedFiles()
	if err != nil {
		return err
	}
	backupHint := ""
	if backupDir != "" {
		backupHint = " (the damaged files are kept in " + backupDir + ")"
	}
	for _, loss := range in.losses {
		if !hasDamage(in.checkpoint.Damage, loss.Stream) {
			loss.Cause += backupHint
			in.checkpoint.Damage = append(in.checkpoint.Damage, loss)
		}
	}
	if len(in.losses) > 0 {
		if backupDir != "" {
			in.checkpoint.BackupDirs = append(in.checkpoint.BackupDirs, backupDir)
		}
		if err := in.writeCheckpoint(in.checkpoint); err != nil {
			return err
		}
	}
	for _, fix := range in.fixes {
		if err := fix(); err != nil {
			return err
		}
	}
	for _, warning := range in.warnings {
		log.Warn().Msg(warning + backupHint)
	}
	return nil
}

// backUpDamagedFiles copies the damaged files into a new directory under damaged/, and returns that directory.
// It returns "" if none of the files exists.
func (in *inspection) backUpDamagedFiles() (backupDir string, err error) {
	dir, err := filepath.Abs(filepath.Join(in.path("damaged"), time.Now().UTC().Format("2006-01-02T15-04-05.000Z")))
	if err != nil {
		return "", err
	}
	streams := broker.StreamDir(string(in.Store), "")
	for _, path := range in.damagedFiles {
		data, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		name, inStream := strings.CutPrefix(path, streams)
		if !inStream {
			name = filepath.Base(path)
		}
		to := filepath.Join(dir, name)
		if err == nil {
			err = os.MkdirAll(filepath.Dir(to), 0o700)
		}
		if err == nil {
			err = renameio.WriteFile(to, data, 0o600, renameio.WithTempDir(filepath.Dir(to)))
		}
		if err != nil {
			// Remove the partial backup. On a full disk, every start would otherwise leave another one.
			return "", errors.Join(err, os.RemoveAll(dir))
		}
		backupDir = dir
	}
	return backupDir, nil
}
