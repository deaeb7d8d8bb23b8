package site_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/labtest"
	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
)

func TestTheOPNFVModelIsRehearsed(t *testing.T) {
	sh := musterlab.NewShell(t)
	rehearse := []string{"rehearse", "--model", labtest.Sample(t, "reclass", "opnfv-baremetal")}

	report, code := sh.Report(rehearse...)
	require.Equal(t, 0, code)
	succeeded := map[string]int{}
	for _, stage := range report.Stages {
		succeeded[stage.Action] = stage.Succeeded
	}
	assert.Equal(t, []int{5, 14}, []int{succeeded["maas.deploy"], succeeded["vm.present"]})

	report, code = sh.Report(append(rehearse, "--fail", "kvm02")...)
	require.Equal(t, 3, code)
	var orphans []string
	var givenUp, lastVM time.Time
	for _, row := range musterlab.Rows(report) {
		switch {
		case row.Reason == api.ReasonParentFailed:
			assert.True(t, strings.HasPrefix(row.Parent, "kvm02."), row.Name)
			orphans = append(orphans, strings.Split(row.Name, ".")[0])
		case row.Status == api.Failed:
			assert.True(t, strings.HasPrefix(row.Name, "kvm02."), row.Name)
			givenUp = row.Finished
		case row.Status == api.Succeeded && row.Parent != "" && row.Finished.After(lastVM):
			lastVM = row.Finished
		}
	}
	assert.ElementsMatch(t, []string{"ctl02", "dbs02", "mdb02", "msg02", "prx02"}, orphans)
	assert.True(t, lastVM.Before(givenUp), "the other VMs finish, at %s, before kvm02 is given up, at %s", lastVM, givenUp)

	report, code = sh.Report(append(rehearse, "--fail", "kvm02", "--set", "max_fail_percentage=0")...)
	assert.Equal(t, []any{1, api.Failed}, []any{code, report.Status})
}
