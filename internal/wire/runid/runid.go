// Package runid names the runs that nobody else names.
package runid

import (
	"time"

	"github.com/google/uuid"
)

// New returns an id such as 20260314-092653-5f2c9a, which sorts by the time in UTC.
func New() string { return time.Now().UTC().Format("20060102-150405-") + uuid.NewString()[:6] }
