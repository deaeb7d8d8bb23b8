package libvirt_test

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/pkg/api"
	kvmprovisioner "github.com/muster-fleet/muster/services/kvm-provisioner"
)

// serveAndHangUp serves image without a Content-Length, and marks its end by closing the connection.
func serveAndHangUp(t *testing.T, image []byte) (url string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Transfer-Encoding", "identity")
		_, _ = w.Write(image)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// serveAndBreakOff serves image with chunked encoding, and drops the connection before the final chunk.
func serveAndBreakOff(t *testing.T, image []byte) (url string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(image)
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// rawDisks returns two raw 4MiB disks, one with an MBR and one with a GPT. Their last 3MiB are random letters, which
// can be compressed.
func rawDisks() (mbr, gpt []byte) {
	mbr = make([]byte, 4<<20)
	for i := 1 << 20; i < len(mbr); i++ {
		mbr[i] = 'a' + byte(rand.IntN(26))
	}
	copy(mbr[510:], "\x55\xaa")
	gpt = slices.Clone(mbr)
	mbr[446+4] = 0x83
	binary.LittleEndian.PutUint32(mbr[446+8:], 2048)
	binary.LittleEndian.PutUint32(mbr[446+12:], 6144)
	gpt[446+4] = 0xee
	binary.LittleEndian.PutUint32(gpt[446+12:], 1<<32-1)
	copy(gpt[512:], "EFI PART")
	binary.LittleEndian.PutUint64(gpt[512+32:], 8191)
	return mbr, gpt
}

func TestAnImageThatIsCutOffIsRefused(t *testing.T) {
	t.Parallel()
	s, dir := start(t), t.TempDir()
	s.serve(kvmprovisioner.Config{})
	mbr, gpt := rawDisks()
	images := map[string][]byte{"mbr": mbr, "gpt": gpt}
	require.NoError(t, os.WriteFile(filepath.Join(dir, "raw"), mbr, 0o600))
	for name, options := range map[string]string{
		"qcow2": "-o compat=1.1", "version-2": "-o compat=0.10", "small-clusters": "-o cluster_size=4k",
		"subclusters": "-o extended_l2=on", "preallocated": "-o preallocation=metadata",
		"deflate": "-c", "zstd": "-c -o compression_type=zstd",
	} {
		s.QemuImg(slices.Concat([]string{"convert", "-f", "raw", "-O", "qcow2"}, strings.Fields(options),
			[]string{filepath.Join(dir, "raw"), filepath.Join(dir, name)})...)
		images[name] = read(t, filepath.Join(dir, name))
	}
	// No VM starts in this test, because each image is larger than the VM's disk. muster checks the size only after it has
	// stored the image, so the size error shows that an image was accepted as complete.
	from := func(url string) api.Result {
		return s.Do(vm("vm", with{"image": url, "disks": []with{{"size": "1MiB"}}}))
	}
	for name, image := range images {
		t.Run(name, func(t *testing.T) {
			before := s.Volumes()
			failed(t, from(serveImage(t, image[:len(image)-600])), "bad_image", "the file is truncated")
			failed(t, from(serveAndHangUp(t, image[:len(image)/16])), "bad_image", "the file is truncated")
			assert.Equal(t, before, s.Volumes())
			failed(t, from(serveAndHangUp(t, image)), "bad_image", "the size of disk system is 1MiB, but its image needs 4MiB")
		})
	}
	t.Run("chunks that break off", func(t *testing.T) {
		before := s.Volumes()
		for _, length := range []int{100, 2 << 20} { // before the upload begins, and during it
			failed(t, from(serveAndBreakOff(t, mbr[:length])), "bad_image", "the download was interrupted")
		}
		assert.Equal(t, before, s.Volumes())
	})
	t.Run("no length and no partition table", func(t *testing.T) {
		failed(t, from(serveAndHangUp(t, bootDisk(halt)[:4<<20])), "bad_image", "gives its length; add a checksum")
	})
}

// build returns a boot disk whose last byte is the build number.
func build(number byte) []byte {
	disk := bootDisk(halt)[:1<<20]
	disk[len(disk)-1] = number
	return disk
}

// baseOf returns the name of the backing volume of a VM's first disk.
func (s site) baseOf(t *testing.T, name string) string {
	conn, err := dialer(t, s.URI, waitTimeout)(t.Context(), kvm01)
	require.NoError(t, err)
	defer conn.Close()
	disk, err := conn.Volume(t.Context(), s.Pool, "muster."+name+".system.qcow2")
	require.NoError(t, err)
	return disk.Backing
}

// storeV1 stores an image in the pool as muster's first storage format did. In that format the uploaded volume has no
// file extension. Also, the name of the volume that marks the upload as complete does not record which version of the
// file was uploaded.
func (s site) storeV1(t *testing.T, url, checksum string, image []byte, format hypervisor.Format) (upload string) {
	sum := sha256.Sum256([]byte(strings.TrimSpace(url + " " + checksum)))
	prefix := fmt.Sprintf("muster-image.%x.", sum[:12])
	upload = prefix + "abcdefghij"
	require.NoError(t, os.WriteFile(s.VolumePath(upload), image, 0o600))
	s.overlayV1(prefix+"complete", upload, format, fmt.Sprint(len(image)))
	return upload
}

func (s site) overlayV1(name, upload string, format hypervisor.Format, size string) {
	s.QemuImg("create", "-f", "qcow2", "-u", "-F", string(format), "-b", poolDir+upload, s.VolumePath(name), size)
	s.Refresh(s.Pool)
}

func TestTheImagesOfAHypervisor(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.serve(kvmprovisioner.Config{})

	for name, hasVersion := range map[string]bool{"dated": true, "undated": false} {
		t.Run("a new VM gets today's build from a server whose files are "+name, func(t *testing.T) {
			var number atomic.Int32
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				var modified time.Time
				if hasVersion {
					modified = time.Date(2020, 1, 1+int(number.Load()), 0, 0, 0, 0, time.UTC)
				}
				http.ServeContent(w, r, "", modified, bytes.NewReader(build(byte(number.Load()))))
			}))
			defer server.Close()
			present := func(suffix string) api.Result { return succeeded(t, s.Do(vm(name+suffix, with{"image": server.URL}))) }
			present("-first")
			number.Store(1)
			assert.Contains(t, present("-second").Changes, "image")
			before := len(uploads(s.Lab))
			assert.NotContains(t, present("-third").Changes, "image")
			assert.Len(t, uploads(s.Lab), before)
			assert.False(t, present("-first").Changed)
			for suffix, number := range map[string]byte{"-first": 0, "-second": 1, "-third": 1} {
				assert.True(t, bytes.Equal(build(number), read(t, s.VolumePath(s.baseOf(t, name+suffix)))), suffix)
			}
		})
	}

	// Outside /var/lib/libvirt/images, AppArmor lets virt-aa-helper read only files with certain extensions.
	t.Run("a base has an extension that AppArmor knows", func(t *testing.T) {
		succeeded(t, s.Do(vm("qcow2", with{"image": s.ImageURL})))
		assert.Equal(t, ".qcow2", filepath.Ext(s.baseOf(t, "qcow2")))
		assert.Equal(t, ".img", filepath.Ext(s.baseOf(t, "dated-first")))
	})

	// The files in testdata were written by muster in its first storage format. Every later version must accept them.
	t.Run("a VM and an image of the first format", func(t *testing.T) {
		const url = "http://127.0.0.1:1/gone.img"
		checksum := fmt.Sprintf("sha256:%x", sha256.Sum256(build(7)))
		params := with{"image": url, "checksum": checksum, "cloud_init": with{"user_data": with{"timezone": "UTC"}}}
		upload := s.storeV1(t, url, checksum, build(7), hypervisor.Raw)
		unzipped, err := gzip.NewReader(bytes.NewReader(read(t, "testdata/v1-cloud-init.iso.gz")))
		require.NoError(t, err)
		seed, err := io.ReadAll(unzipped)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(s.VolumePath("muster.old.cloud-init.iso"), seed, 0o600))
		for _, name := range []string{"old", "kept", "unwanted"} {
			s.overlayV1("muster."+name+".system.qcow2", upload, hypervisor.Raw, "8G")
		}
		s.Define(string(read(t, "testdata/v1-domain.xml")))
		s.PowerOn("old")

		assert.Equal(t, "running on kvm01", succeeded(t, s.Do(vm("old", params))).Message)
		assert.NotContains(t, succeeded(t, s.Do(vm("kept", params))).Changes, "disk system")
		assert.NotContains(t, succeeded(t, s.Do(vm("new", params))).Changes, "image")
		domain, err := s.Definition("new")
		require.NoError(t, err)
		backing := domain.Devices.Disks[0].BackingStore
		if assert.NotNil(t, backing, "AppArmor's helper cannot read this base, so the definition must name it") {
			assert.Equal(t, poolDir+upload, backing.Source.File.File)
		}
		for _, name := range []string{"old", "kept", "unwanted", "new"} {
			succeeded(t, s.Do(removal(name, with{"force": name == "unwanted"})))
			assert.NotContains(t, strings.Join(s.Volumes(), " "), "muster."+name+".")
		}
		assert.FileExists(t, s.VolumePath(upload))
	})

	t.Run("an image of the first format that is cut off", func(t *testing.T) {
		upload := s.storeV1(t, s.ImageURL+"?v1", "", read(t, s.Image)[:1<<20], hypervisor.Qcow2)
		s.overlayV1("muster.spoilt.system.qcow2", upload, hypervisor.Qcow2, "8G")
		failed(t, s.Do(vm("spoilt", with{"image": s.ImageURL + "?v1"})), "mismatch", "the base image of disk system is truncated")
		succeeded(t, s.Do(vm("sound", with{"image": s.ImageURL + "?v1"})))
		assert.True(t, bytes.Equal(read(t, s.Image), read(t, s.VolumePath(s.baseOf(t, "sound")))))
		assert.FileExists(t, s.VolumePath(upload))
	})
}
