package object

import (
	"fmt"
	"net/http"
	"regexp"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

// malformedManifest matches the server's errors for a misspelt field and for a value of the wrong type. The server
// sends these with status 500, although a retry cannot help.
var malformedManifest = regexp.MustCompile(`failed to (create typed patch|convert new) object`)

// temporaryRefusal matches the API server's rejections that are worth retrying. Their cause either passes by itself, or
// is a missing object that the same stage may be about to apply.
var temporaryRefusal = regexp.MustCompile(`error looking up service account|no PriorityClass with name|` +
	`RuntimeClass "[^"]*" not found|status unknown for quota|while custom resource definition is terminating`)

// change makes a write through Task.Change. No write may begin once the try's timeout has passed. At that point, if the
// previous write failed with a temporary error, change returns that error, so that the result says why the try timed
// out.
func (t *try) change(key string, value any, write func() error) error {
	if t.task.Last() && t.retryableErr != nil {
		return t.retryableErr
	}
	return t.task.Change(key, value, write)
}

// writeError turns the error of a write into the action's result. The try fails if the server rejected the write
// permanently, and waits if a dependency is missing. Any other error is temporary, so the next call of the action
// repeats the write.
func (t *try) writeError(err error) error {
	if err == nil {
		return nil
	}
	t.retryableErr = nil
	status, reported := cluster.Status(err), t.redact(err)
	switch code, message := status.Code, status.Message; {
	case code == http.StatusNotFound, // the namespace does not exist yet
		temporaryRefusal.MatchString(message), apierrors.HasStatusCause(err, "NamespaceTerminating"):
		return t.waitForDependency(reported)
	case apierrors.HasStatusCause(err, metav1.CauseTypeFieldManagerConflict):
		return worker.Fail(spec.ReasonConflict, "%v; set force_conflicts: true to take these fields over", reported)
	case code == http.StatusForbidden:
		return worker.Fail(spec.ReasonForbidden, "%v", reported)
	case code == http.StatusBadRequest, code == http.StatusUnprocessableEntity, code == http.StatusMethodNotAllowed,
		code == http.StatusRequestEntityTooLarge,
		code == http.StatusInternalServerError && malformedManifest.MatchString(message):
		return worker.Fail(spec.ReasonRejected, "%v", reported)
	case code == http.StatusInternalServerError:
		reported = fmt.Errorf("the API server failed: %w", reported)
	}
	t.retryableErr = reported
	return reported
}
