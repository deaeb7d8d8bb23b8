package worker

import (
	"context"

	"github.com/muster-fleet/muster/pkg/action"
)

// LookUp returns the value of a {file: …}, {secret: …} or {model: …} reference, and masks that value from then on. A try's
// own parameters are looked up already. Use LookUp for those of another stage or target, from [FromPlan].
//
// The error is the one that a try with this reference would get, so a [Func] may return it.
func (t *Task) LookUp(ctx context.Context, ref action.Reference) (any, error) {
	return t.try.lookUp(ctx, ref, false)
}
