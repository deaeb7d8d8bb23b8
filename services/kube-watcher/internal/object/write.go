package object

import (
	"fmt"
	"net/http"
	"regexp"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kube-watcher/internal/cluster"
)

// Reasons for which a write fails.
const (
	reasonRejected  = "rejected"
	reasonConflict  = "conflict"
	reasonForbidden = "forbidden"
)

// unreadable matches the answers to a misspelt field and to a value of the wrong form, which come as a 500.
var unreadable = regexp.MustCompile(`failed to (create typed patch|convert new) object`)

// passing matches the refusals that end by themselves, or when another object of the stage has been applied.
var passing = regexp.MustCompile(`error looking up service account|no PriorityClass with name|` +
	`RuntimeClass "[^"]*" not found|status unknown for quota|while custom resource definition is terminating`)

// change is Task.Change, but when the time is up it says why the write before came to nothing.
func (t *try) change(key string, value any, write func() error) error {
	if t.task.Last() && t.unanswered != nil {
		return t.unanswered
	}
	return t.task.Change(key, value, write)
}

// refused sorts the error of a write: the object's fault, something that it must wait for, or no answer.
func (t *try) refused(err error) error {
	if err == nil {
		return nil
	}
	t.unanswered = nil
	status, told := cluster.Status(err), t.discreet(err)
	switch code, message := status.Code, status.Message; {
	case code == http.StatusNotFound, // the namespace
		passing.MatchString(message), apierrors.HasStatusCause(err, "NamespaceTerminating"):
		return t.lacks(told)
	case apierrors.HasStatusCause(err, metav1.CauseTypeFieldManagerConflict):
		return worker.Fail(reasonConflict, "%v; force_conflicts: true takes them over", told)
	case code == http.StatusForbidden:
		return worker.Fail(reasonForbidden, "%v", told)
	case code == http.StatusBadRequest, code == http.StatusUnprocessableEntity, code == http.StatusMethodNotAllowed,
		code == http.StatusRequestEntityTooLarge,
		code == http.StatusInternalServerError && unreadable.MatchString(message):
		return worker.Fail(reasonRejected, "%v", told)
	case code == http.StatusInternalServerError:
		told = fmt.Errorf("the API server failed: %w", told)
	}
	t.unanswered = told
	return told
}
