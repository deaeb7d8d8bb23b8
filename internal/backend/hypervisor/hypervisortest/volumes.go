package hypervisortest

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
)

const gib = 1 << 30

func blankVolume(name string) hypervisor.Volume {
	return hypervisor.Volume{Name: name, Format: hypervisor.Qcow2, Capacity: gib}
}

func (f fixture) create(volume hypervisor.Volume) hypervisor.Volume {
	f.Helper()
	var err error
	volume.Path, err = f.conn.CreateVolume(f.ctx, f.Pool, volume)
	require.NoError(f, err)
	return volume
}

func (f fixture) volume(name string) hypervisor.Volume {
	f.Helper()
	volume, err := f.conn.Volume(f.ctx, f.Pool, name)
	require.NoError(f, err)
	return volume
}

func volumeReadsBack(f fixture) {
	made := f.create(blankVolume("plain"))
	assert.Equal(f, made, f.volume("plain"))
	f.create(blankVolume("other-than-plain"))
	all, err := f.conn.Volumes(f.ctx, f.Pool, "pla")
	require.NoError(f, err)
	assert.Equal(f, []hypervisor.Volume{made}, all)

	require.NoError(f, f.conn.DeleteVolume(f.ctx, f.Pool, "plain"))
	_, err = f.conn.Volume(f.ctx, f.Pool, "plain")
	assert.ErrorIs(f, err, hypervisor.ErrNotFound)
}

func onlyOneCallerCreatesAVolume(f fixture) {
	const callers = 4
	errs := make(chan error, callers)
	for range callers {
		conn := f.connect()
		go func() {
			_, err := conn.CreateVolume(f.ctx, f.Pool, blankVolume("contested"))
			errs <- err
		}()
	}
	made := 0
	for range callers {
		if err := <-errs; err == nil {
			made++
		} else {
			assert.ErrorIs(f, err, hypervisor.ErrExists)
		}
	}
	assert.Equal(f, 1, made)
}

func missingGivesErrNotFound(f fixture) {
	orphan := blankVolume("orphan")
	orphan.Backing, orphan.BackingFormat = "missing", hypervisor.Raw
	_, create := f.conn.CreateVolume(f.ctx, f.Pool, orphan)
	_, _, domain := f.conn.Domain(f.ctx, "missing")
	_, state := f.conn.State(f.ctx, "missing")
	_, download := f.conn.Download(f.ctx, f.Pool, "missing", 0, 1)
	for call, err := range map[string]error{
		"CreateVolume": create,
		"Upload":       f.conn.Upload(f.ctx, f.Pool, "missing", strings.NewReader("data")),
		"DeleteVolume": f.conn.DeleteVolume(f.ctx, f.Pool, "missing"),
		"Domain":       domain,
		"Start":        f.conn.Start(f.ctx, "missing"),
		"Autostart":    f.conn.SetAutostart(f.ctx, "missing", true),
		"Stop":         f.conn.Stop(f.ctx, "missing"),
		"Undefine":     f.conn.Undefine(f.ctx, "missing"),
		"State":        state,
		"Download":     download,
	} {
		assert.ErrorIs(f, err, hypervisor.ErrNotFound, call)
	}
	_, err := f.conn.Volume(f.ctx, "no-such-pool", "missing")
	f.requireRefusal(err)
}

func uploadOverwrites(f fixture) {
	content := make([]byte, 9<<20+1) // large enough to need several packets
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	f.create(hypervisor.Volume{Name: "uploaded", Format: hypervisor.Raw})
	require.NoError(f, f.conn.Upload(f.ctx, f.Pool, "uploaded", strings.NewReader("a part")))
	// Like an HTTP body, this reader returns its last bytes together with io.EOF.
	require.NoError(f, f.conn.Upload(f.ctx, f.Pool, "uploaded", iotest.DataErrReader(bytes.NewReader(content))))
	require.True(f, bytes.Equal(content, f.Uploaded("uploaded")), "the volume holds what was sent")

	require.NoError(f, f.conn.Upload(f.ctx, f.Pool, "uploaded", bytes.NewReader(content[:100])))
	require.True(f, bytes.Equal(content, f.Uploaded("uploaded")), "rewriting the start of the volume keeps the rest")
}

func partIsRead(f fixture) {
	f.create(hypervisor.Volume{Name: "digits", Format: hypervisor.Raw})
	read := func(offset, length int64) string {
		part, err := f.conn.Download(f.ctx, f.Pool, "digits", offset, length)
		require.NoError(f, err)
		return string(part)
	}
	assert.Empty(f, read(0, 4))
	require.NoError(f, f.conn.Upload(f.ctx, f.Pool, "digits", strings.NewReader("0123456789")))
	assert.Equal(f, []string{"0123", "789", "0123456789"}, []string{read(0, 4), read(-3, 3), read(-99, 99)})
}

func brokenUpload(f fixture) {
	broken := errors.New("the upload's source failed")
	f.create(hypervisor.Volume{Name: "broken", Format: hypervisor.Raw})
	err := f.conn.Upload(f.ctx, f.Pool, "broken", io.MultiReader(strings.NewReader("a part"), iotest.ErrReader(broken)))
	assert.ErrorIs(f, err, broken)
	assert.NoError(f, f.conn.DeleteVolume(f.ctx, f.Pool, "broken"), "the connection still works")
}

func overlayReportsItsBase(f fixture) {
	f.create(hypervisor.Volume{Name: "base", Format: hypervisor.Raw})
	require.NoError(f, f.conn.Upload(f.ctx, f.Pool, "base", bytes.NewReader(f.Image)))
	for _, format := range []hypervisor.Format{hypervisor.Qcow2, hypervisor.Raw} {
		overlay := blankVolume("overlay-of-" + string(format))
		overlay.Backing, overlay.BackingFormat = "base", format
		assert.Equal(f, f.create(overlay), f.volume(overlay.Name))
	}
}
