package saltbridge_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/internal/backend/salt"
	"github.com/muster-fleet/muster/internal/backend/salt/saltsim"
	"github.com/muster-fleet/muster/pkg/api"
)

func TestAPanicAfterAJobHasGoneOutRepeatsNothing(t *testing.T) {
	s := prepare(t, saltsim.Config{})
	s.Log = zerolog.Nop()
	s.through(func(request string, deliver func() (*http.Response, error)) (*http.Response, error) {
		answer, err := deliver()
		if strings.Contains(request, "reboot") && err == nil {
			answer.Body.Close()
			panic("in a publication")
		}
		return answer, err
	})
	s.startBridge()
	failed(t, s.Do(apply("web1", "reboot")), api.ReasonWorkerFault, "panic: in a publication")
	assert.Equal(t, 1, s.master.Counts().Published)
	succeeded(t, s.Do(apply("web1", "ntp")), "1 changed")
}

func TestAJobThatABridgeWithASlowClockNotedIsNotTakenForOld(t *testing.T) {
	s := start(t, saltsim.Config{})
	try, now := apply("web1", "ntp"), s.Clock.Now().UTC()
	try.Started = now
	try.Notes = map[string]string{"job": fmt.Sprintf(`{"id": %q, "created": %[2]q, "try": "earlier", "started": %[2]q}`,
		salt.JobID(now.Add(-2*time.Hour)), now.Format(time.RFC3339Nano))}
	succeeded(t, s.Do(try), "1 changed")
}
