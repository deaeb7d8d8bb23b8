package libvirt_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/lab/virtlab"
)

const silentPlan = `
targets: {guests: [{name: app01.lab.example, parent: kvm01, address: 127.0.0.1}]}
stages:
  - name: bring-up
    targets: guests
    stages:
      - {name: vm, action: vm.present, with: {memory: 256MiB, image: %q}}
      - {name: ssh, action: port.wait, with: {port: %d, search_regex: "^SSH-"}}
      - {name: app, action: port.wait, with: {port: %d}, timeout: 1s}
    rollback:
      - {name: remove, action: vm.absent}
`

// The run is embedded, and its rollback deletes the console as soon as the wait has failed.
func TestAFailedWaitKeepsTheConsoleOfItsVM(t *testing.T) {
	t.Parallel()
	lab := virtlab.Start(t)
	sh := shell(t, lab)
	plan := sh.File(fmt.Sprintf(silentPlan, lab.CloudImageURL, lab.SSHPort("app01.lab.example"), labtest.FreePort(t)))
	report, code := sh.Report("run", plan, "--id", "job")
	require.NotZero(t, code)
	row := musterlab.Rows(report)["app app01.lab.example"]
	require.Equal(t, "timeout", row.Reason, "%+v", report)
	assert.True(t, row.HasText)
	_, err := os.Stat(lab.VolumePath("muster.app01.lab.example.console.log"))
	require.ErrorIs(t, err, os.ErrNotExist)

	logs := sh.Run("muster", "logs", "job", "app01")
	t.Log(logs.Out)
	assert.Contains(t, logs.Out, "==> console of app01.lab.example in app, try 1, from kvm-provisioner")
	assert.Contains(t, logs.Out, "Cloud-init")
	assert.NotContains(t, logs.Out, "\r")
}

const secretPlan = `
targets: {guests: [{name: app01, parent: kvm01}]}
stages:
  - name: vm
    action: vm.present
    targets: guests
    with: {memory: 64MiB, cloud_init: {user_data: {password: {secret: root}}}}
  - {name: off, action: vm.wait, targets: guests, with: {state: stopped, show_console: true}, timeout: 100ms}
`

// The retry is another process, which has not run the stage that used the secret.
func TestARetryMasksAnEarlierStagesSecretInTheConsole(t *testing.T) {
	t.Parallel()
	lab, secrets := virtlab.Start(t), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(secrets, "root"), []byte("hunter2Xk9"), 0o600))
	sh := musterlab.NewShell(t, "MUSTER_LIBVIRT_URI="+lab.URI, "MUSTER_SECRETS="+secrets, "MUSTER_ALLOW_SECRETS=root")
	report, _ := sh.Report("run", sh.File(secretPlan), "--id", "job")
	require.Equal(t, "timeout", musterlab.Rows(report)["off app01"].Reason, "%+v", report)
	require.NoError(t, os.WriteFile(lab.VolumePath("muster.app01.console.log"), []byte("password: hunter2Xk9\n"), 0o600))

	report, _ = sh.Report("retry", "job", "--id", "again")
	assert.Contains(t, musterlab.Rows(report)["off app01"].Message, "password: ***")
	assert.Contains(t, sh.Run("muster", "logs", "again", "app01").Out, "\npassword: ***\n")
}
