package kvmprovisioner_test

import (
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/internal/backend/hypervisor"
	"github.com/muster-fleet/muster/internal/backend/hypervisor/virtsim"
	"github.com/muster-fleet/muster/internal/testkit/bustest"
	"github.com/muster-fleet/muster/pkg/api"
)

// serveImages starts the service, with handler as its image server. The handler is called directly, because the simulated
// clock would run ahead during real network I/O.
func (s *site) serveImages(handler http.HandlerFunc) {
	s.cfg.HTTPClient = &http.Client{Transport: inProcess(handler)}
	s.serve()
}

type inProcess http.HandlerFunc

func (handler inProcess) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	handler(w, r)
	return w.Result(), nil
}

func checksumOf(image []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(image)) }

func qcow2With(offset int, value byte) []byte {
	image := virtsim.Image()
	image[offset] = value
	return image
}

func TestAnImageIsFetchedOnceForEachHypervisor(t *testing.T) {
	s := newSite(t)
	var requests atomic.Int32
	s.serveImages(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		_, _ = w.Write(virtsim.Image())
	})
	var tries []*bustest.Opened
	for i := range 20 {
		try := vm(fmt.Sprint("vm", i), with{"image": imageURL, "checksum": checksumOf(virtsim.Image())})
		try.Parent = fmt.Sprint("kvm", i%2)
		tries = append(tries, s.Open(try))
	}
	for _, try := range tries {
		assert.Equal(t, api.Succeeded, try.Result().Status)
	}
	assert.EqualValues(t, 2, requests.Load())
}

func TestWhatAnImageMayBe(t *testing.T) {
	raw := make([]byte, 2<<20)
	copy(raw[510:], "\x55\xaa")
	images := map[string][]byte{
		"/raw": raw, "/large": qcow2With(27, 4), "/overlay": qcow2With(15, 104), "/external": qcow2With(79, 4),
		"/page": []byte(strings.Repeat("<p>Please log in</p>", 99)), "/empty": {},
		"/cut": qcow2With(38, 1), "/garbled": qcow2With(23, 99),
	}
	s := newSite(t)
	s.serveImages(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(len(images[r.URL.Path])))
		if images[r.URL.Path] == nil {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = w.Write(images[r.URL.Path])
	})
	from := func(path string) bustest.Try { return vm(path, with{"image": "https://images.example/" + path}) }
	for path, want := range map[string]string{
		"missing": "404 Not Found", "page": "neither qcow2 nor a raw disk", "empty": "neither qcow2 nor a raw disk",
		"overlay": "depends on another file", "external": "depends on another file",
		"cut": "the file is truncated", "garbled": "the file's qcow2 header is not valid",
	} {
		s.fails(from(path), "bad_image", want)
	}
	assert.Empty(t, s.volumes())

	assert.Equal(t, "16385MiB", s.succeeds(from("large")).Changes["disk system"])
	tight := from("raw")
	tight.With["disks"] = []with{{"size": "1MiB"}}
	s.fails(tight, "bad_image", "the size of disk system is 1MiB, but its image needs 2MiB")
	s.succeeds(from("raw"))
	assert.Equal(t, hypervisor.Raw, s.volumes()["muster.raw.system.qcow2"].BackingFormat)
}

func TestAnImageServerThatIsDownIsAskedAgain(t *testing.T) {
	s := newSite(t)
	var up atomic.Bool
	s.serveImages(func(w http.ResponseWriter, _ *http.Request) {
		if !up.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = w.Write(virtsim.Image())
	})
	try := vm("ctl01", with{"image": imageURL})
	try.Timeout = time.Minute
	s.fails(try, api.ReasonUnreachable, "fetch the image: the image server answered 503")

	opened := s.Open(vm("ctl01", with{"image": imageURL}))
	opened.Progress("503")
	up.Store(true)
	assert.Equal(t, api.Succeeded, opened.Result().Status)
}

func TestFetchingAnImageAfreshSparesTheOneInUse(t *testing.T) {
	s := newSite(t)
	s.serve()
	s.succeeds(vm("old", with{"image": imageURL}))
	base := s.volumes()["muster.old.system.qcow2"].Backing
	receipt := slices.IndexFunc(s.volumeNames(), func(name string) bool { return strings.HasSuffix(name, ".complete") })
	assert.NoError(t, s.connect().DeleteVolume(t.Context(), virtsim.Pool, s.volumeNames()[receipt]))

	s.succeeds(vm("new", with{"image": imageURL}))
	assert.NotEqual(t, base, s.volumes()["muster.new.system.qcow2"].Backing)
	assert.Contains(t, s.volumes(), base)
}

func TestAnImageIsKeptOnlyIfItHasItsChecksum(t *testing.T) {
	s := newSite(t)
	s.serve()
	right := checksumOf(virtsim.Image())
	s.fails(vm("ctl01", with{"image": imageURL, "checksum": strings.Repeat("0", 64)}), "bad_image",
		"the file's checksum is "+right)
	assert.Empty(t, s.volumes())

	s.succeeds(vm("unchecked", with{"image": imageURL}))
	for i, checksum := range []string{right, fmt.Sprintf("%X", sha512.Sum512(virtsim.Image()))} {
		result := s.succeeds(vm(fmt.Sprint("vm", i), with{"image": imageURL, "checksum": checksum}))
		assert.Contains(t, result.Changes, "image", "an image that nobody checked will not do")
	}
	assert.NotContains(t, s.succeeds(vm("later", with{"image": imageURL, "checksum": right})).Changes, "image")
}

func TestEachDiskMayHaveAnImage(t *testing.T) {
	s := newSite(t)
	s.serve()
	s.succeeds(vm("ctl01", with{"image": imageURL, "disks": []with{{}, {"name": "data", "image": imageURL + "2"}}}))
	volumes := s.volumes()
	system, data := volumes["muster.ctl01.system.qcow2"].Backing, volumes["muster.ctl01.data.qcow2"].Backing
	assert.Contains(t, volumes, system)
	assert.Contains(t, volumes, data)
	assert.NotEqual(t, system, data)
}

func TestAChecksumMayBeAddedForAVMThatExists(t *testing.T) {
	s := newSite(t)
	s.serve()
	s.succeeds(vm("ctl01", with{"image": imageURL}))
	s.succeeds(vm("ctl01", with{"image": "https://mirror.example/a", "checksum": checksumOf(virtsim.Image())}))
	s.fails(vm("ctl01", with{"image": imageURL, "checksum": checksumOf(nil)}), api.ReasonMismatch,
		"not made from the plan's image")
}
