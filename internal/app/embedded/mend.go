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

// dataStreams hold what cannot be made anew. The marks and the leases can.
var dataStreams = []string{
	api.StreamLog, api.StreamEvents, api.StreamCommands, "OBJ_" + api.BucketBlobs, "OBJ_" + api.BucketFiles,
}

// inspection is what is wrong with a store's files.
type inspection struct {
	Store
	checkpoint checkpoint
	// losses make the store refuse to run, and warnings do not. Neither says yet where the files are kept.
	losses   []store.Damage
	warnings []string
	keep     []string
	mends    []func() error
}

// inspect reads all of a store's files, and changes nothing.
func (s Store) inspect() (*inspection, error) {
	in := &inspection{Store: s}
	var err error
	if in.checkpoint, err = s.readCheckpoint(); errors.Is(err, errBadCheckpoint) {
		in.warn(checkpointFile+" is damaged, and is made anew", s.path(checkpointFile))
	} else if err != nil {
		return nil, err
	}
	if err := in.inspectNote(); err != nil {
		return nil, err
	}
	ends := in.checkpoint.Ends
	// The leases are laid out last, so a store that has them had all the rest.
	if _, err := os.Stat(broker.StreamDir(string(s), leasesStream)); err == nil && ends == nil {
		ends = map[string]uint64{}
		for _, name := range dataStreams {
			ends[name] = 0
		}
	}
	for _, name := range append(slices.Clone(dataStreams), api.StreamMarks, leasesStream) {
		stream, err := files.Check(broker.StreamDir(string(s), name))
		if err != nil {
			return nil, fmt.Errorf("open the store %s: %w", s, err)
		}
		in.inspectStream(stream, ends)
	}
	return in, nil
}

func (in *inspection) warn(text string, keep ...string) {
	in.warnings, in.keep = append(in.warnings, text), append(in.keep, keep...)
}

func (in *inspection) inspectStream(s *files.Stream, ends map[string]uint64) {
	full := in.checkpoint.Blocks[s.Name]
	// NATS drops the oldest events and commands all the time. It drops objects only in a sweep, for which the
	// checkpoint leaves their blocks out.
	for len(full) > 0 && s.BlockMissing(full[0]) && !holdsObjects(s.Name) {
		full = full[1:]
	}
	var loss string
	switch end, existed := ends[s.Name]; {
	case existed && !s.Exists:
		loss = s.Name + " has vanished"
	case len(s.Losses) > 0:
		loss = "in " + s.Name + ", " + s.Losses[0]
	case s.Last < end:
		loss = fmt.Sprintf("%s ends at message %d, but %d were stored", s.Name, s.Last, end)
	case slices.ContainsFunc(full, s.BlockMissing):
		loss = fmt.Sprintf("in %s, %d.blk has vanished", s.Name, full[slices.IndexFunc(full, s.BlockMissing)])
	}
	isData := slices.Contains(dataStreams, s.Name)
	switch {
	case loss == "":
		in.mends = append(in.mends, s.Repair)
		if len(s.Flaws) > 0 {
			in.warn("in "+s.Name+", "+s.Flaws[0]+"; that is mended, and no message is lost", s.Affected()...)
		}
	case isData:
		in.losses, in.keep = append(in.losses, store.Damage{Stream: s.Name, Cause: loss}), append(in.keep, s.Affected()...)
		in.mends = append(in.mends, s.DropIndex, s.Repair)
	case s.Name == api.StreamMarks && (hasDamage(in.losses, api.StreamLog) || hasDamage(in.checkpoint.Damage, api.StreamLog)):
		loss += " together with a part of the log, or all of it, so any run may be gone without a trace"
		in.losses, in.keep = append(in.losses, store.Damage{Stream: s.Name, Cause: loss}), append(in.keep, s.All()...)
		in.mends = append(in.mends, s.Remove)
	default:
		in.warn(loss+"; it starts afresh, and no run is affected", s.All()...)
		in.mends = append(in.mends, s.Remove)
	}
}

func hasDamage(all []store.Damage, stream string) bool {
	return slices.ContainsFunc(all, func(d store.Damage) bool { return d.Stream == stream })
}

// inspectNote tells a damaged store.json from one that was made anew, which is how the passwords are changed.
func (in *inspection) inspectNote() error {
	if in.isDraft() {
		in.checkpoint.Note, _ = os.ReadFile(in.path(draftFile)) // Open reads it again
		return nil
	}
	data, err := os.ReadFile(in.path(noteFile))
	if err != nil {
		return fmt.Errorf("open the store %s: %w", in.Store, err)
	}
	saved := in.checkpoint.Note
	var note Note
	unreadable := json.Unmarshal(data, &note) != nil
	switch {
	case note.V > noteVersion && differInOneByte(data, saved):
		return in.withRun(store.Damage{Cause: noteFile + " names a newer format than it had when it was last opened"}.Err())
	case note.V > noteVersion:
		_, err := in.Note()
		return err
	case saved != nil && (unreadable || note.Secret == "" || differInOneByte(data, saved)):
		data = saved
		in.warn(noteFile+" is damaged, and is restored from its copy", in.path(noteFile))
	case unreadable || note.Secret == "":
		data, _ = json.Marshal(Note{V: noteVersion, Secret: rand.Text()})
		in.warn(noteFile+" is damaged, so the passwords are new; see `muster env`", in.path(noteFile))
	case saved != nil && !bytes.Equal(data, saved):
		in.warn(noteFile + " has been replaced, so the passwords may be new; see `muster env`")
	}
	if in.checkpoint.Note = data; slices.Contains(in.keep, in.path(noteFile)) {
		in.mends = append(in.mends, func() error { return in.writeFile(noteFile, data) })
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

// mend copies the damaged files, records the losses, and only then changes what NATS is about to open.
// So a crash at any point leaves either the damage or its record.
func (in *inspection) mend(log zerolog.Logger) error {
	kept, err := in.keepFiles()
	if err != nil {
		return err
	}
	where := ""
	if kept != "" {
		where = " (the damaged files are kept in " + kept + ")"
	}
	for _, loss := range in.losses {
		if !hasDamage(in.checkpoint.Damage, loss.Stream) {
			loss.Cause += where
			in.checkpoint.Damage = append(in.checkpoint.Damage, loss)
		}
	}
	if len(in.losses) > 0 {
		if kept != "" {
			in.checkpoint.Kept = append(in.checkpoint.Kept, kept)
		}
		if err := in.writeCheckpoint(in.checkpoint); err != nil {
			return err
		}
	}
	for _, mend := range in.mends {
		if err := mend(); err != nil {
			return err
		}
	}
	for _, warning := range in.warnings {
		log.Warn().Msg(warning + where)
	}
	return nil
}

// keepFiles copies those of the damaged files that exist, and returns where to.
func (in *inspection) keepFiles() (kept string, err error) {
	dir, err := filepath.Abs(filepath.Join(in.path("damaged"), time.Now().UTC().Format("2006-01-02T15-04-05.000Z")))
	if err != nil {
		return "", err
	}
	streams := broker.StreamDir(string(in.Store), "")
	for _, path := range in.keep {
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
			return "", errors.Join(err, os.RemoveAll(dir)) // each start on a full disk would leave a part
		}
		kept = dir
	}
	return kept, nil
}
