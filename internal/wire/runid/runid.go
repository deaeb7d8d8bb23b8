// Package runid generates an id for a run that was started without an id.
package runid

import (
	"time"

	"github.com/google/uuid"
)

// New returns an id such as 20260314-092653-5f2c9a. It starts with the time in UTC, so ids sort by age.
func New() string { return time.Now().UTC().Format("20060102-150405-") + uuid.NewString()[:6] }
