package sshrunner_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/ssh-runner/spec"
)

// askForReboot only notes that it ran. The test then gives the host its new boot id.
var askForReboot = with{"command": []string{"sh", "-c", "echo $$ >>runs"}}

func TestARebootEndsOnlyWithANewBootID(t *testing.T) {
	f := start(t)
	opened := f.bus.Open(try(spec.Reboot, askForReboot))
	opened.Progress("has not gone down")
	f.stop()
	f.startWorker()
	f.Down.Store(true)
	opened.Progress("not back from its reboot")
	id := f.Boot()
	f.Down.Store(false)
	result := opened.Result()
	assert.Equal(t, with{"boot_id": id}, result.Outputs, result.Message)
	assert.True(t, result.Changed)
	assert.Equal(t, 1, f.runs())
}

func TestARetryRebootsAgainOnlyIfAnEarlierStageWasRedone(t *testing.T) {
	f := start(t)
	each := try(spec.Reboot, askForReboot)
	each.Follows = f.clock.Now()
	opened := f.bus.Open(each)
	opened.Progress("has not gone down")
	f.clock.Advance(timeout)
	assert.Equal(t, api.ReasonTimeout, opened.Result().Reason)
	f.Boot()

	each.Notes = opened.Notes()
	assert.Equal(t, api.Succeeded, f.bus.Do(each).Status)
	assert.Equal(t, 1, f.runs())

	each.Follows = each.Follows.Add(time.Minute)
	f.bus.Open(each).Progress("has not gone down")
	assert.Equal(t, 2, f.runs())
}

func TestARebootCommandThatFailsEndsTheTry(t *testing.T) {
	f := start(t)
	opened := f.bus.Open(try(spec.Reboot, with{"command": []string{"sh", "-c", "echo Access denied; exit 255"}}))
	assert.Equal(t, "the reboot command exited with 255; it may need become: true", opened.Result().Message)
	assert.Contains(t, opened.Text(), "Access denied")
}

func TestACheckDoesNotReboot(t *testing.T) {
	f := start(t)
	check := try(spec.Reboot, askForReboot)
	check.Check = true
	assert.Equal(t, "would change", f.bus.Do(check).Message)
	assert.Zero(t, f.runs())
}
