package blob

import "strings"

// A user with the role ci has a part of each bucket to itself. The user stores objects with any NATS client, and the server
// puts the user's name into each subject: $O.BUCKET.M.<name> becomes $O.BUCKET.M.<user>.<name>, and likewise for the chunks.
// So the user can neither replace another's object, nor make an object out of another's chunks.

// Shared is the uploader of the objects that operators and services store.
const Shared = ""

// OwnSubject returns the subject on which the store receives what an uploader sends to store or describe an object. ok is
// false for any other subject.
func OwnSubject(uploader, subject string) (_ string, ok bool) {
	for _, b := range []Bucket{Large, Files} {
		if strings.HasSuffix(subject, b.chunks(Shared)+"*") || strings.HasSuffix(subject, b.metadata(Shared)+"*") {
			return strings.TrimSuffix(subject, "*") + uploader + ".*", true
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
