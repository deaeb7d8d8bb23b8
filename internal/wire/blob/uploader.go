package blob

import (
	"strings"

	"github.com/muster-fleet/muster/pkg/api"
)

// Uploads holds what users with the role ci upload. Such a user stores objects in Large or Files, with any NATS client, and
// the server rewrites each subject: $O.MUSTER_FILES.M.<name> becomes $O.MUSTER_UPLOADS.M.<user>.<name>, and likewise for the
// chunks. So the user can neither replace another's object, nor make an object out of another's chunks. The coordinator
// copies what a run needs as the run starts, so no run depends on this bucket.
const Uploads Bucket = api.BucketUploads

// Shared is the uploader of the objects that operators and services store, which go to the bucket that they name.
const Shared = ""

// OwnSubject returns the subject on which the store receives what an uploader sends to store or describe an object. ok is
// false for any other subject.
func OwnSubject(uploader, subject string) (_ string, ok bool) {
	for _, b := range []Bucket{Large, Files} {
		if strings.HasSuffix(subject, b.chunks(Shared)+"*") || strings.HasSuffix(subject, b.metadata(Shared)+"*") {
			moved := strings.ReplaceAll(subject, string(b), string(Uploads))
			return strings.TrimSuffix(moved, "*") + uploader + ".*", true
		}
	}
	return "", false
}

// chunks and metadata return what the subjects of an uploader's objects start with.
func (b Bucket) chunks(uploader string) string   { return b.prefix("C", uploader) }
func (b Bucket) metadata(uploader string) string { return b.prefix("M", uploader) }

func (b Bucket) prefix(kind, uploader string) string {
	prefix := "$O." + string(b) + "." + kind + "."
	if uploader == Shared {
		return prefix
	}
	return prefix + uploader + "."
}

// splitUploader splits what follows the shared prefix in an object's subject.
func splitUploader(tail string) (uploader, last string) {
	if uploader, last, isOwn := strings.Cut(tail, "."); isOwn {
		return uploader, last
	}
	return Shared, tail
}
