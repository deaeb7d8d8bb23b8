package workertest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/pkg/worker/workertest"
)

type params struct {
	Zone  any    `json:"zone"`
	Key   any    `json:"key"`
	Label string `json:"label"`
}

var (
	service = action.Service{Name: "dns", Noun: "record"}
	record  = action.Spec[params]{Name: "dns.record", Service: service, Effect: action.Changes, Timeout: time.Minute}
	lookUp  = action.Spec[params]{Name: "dns.look_up", Service: service, Timeout: time.Minute}
	zone    = action.SourceSpec[string]{Name: "zone", Service: service}

	declared = action.Worker{
		Service: service, Actions: []action.Action{record.Action(), lookUp.Action()}, Sources: []action.Source{zone.Source()},
		Settings: []action.Setting{{Key: "dns.token", Type: action.TextSetting, Secret: true}},
	}
)

// start serves both actions with fn.
func start(t *testing.T, fn worker.Func[params]) *workertest.Worker {
	return workertest.Start(t, declared, func(ctx context.Context, cfg worker.Config) error {
		w := worker.New(cfg, service)
		worker.Handle(w, record, time.Second, fn)
		worker.Handle(w, lookUp, time.Second, fn)
		worker.Supply(w, zone, func(_ context.Context, query string) ([]api.Found, error) {
			return []api.Found{{Name: "ns." + query}}, nil
		})
		return w.Run(ctx)
	}, workertest.Config{
		Settings: action.Values{"dns.token": "setting-token"},
		Secrets:  map[string]string{"dc1/key": "secret-key"}, Files: map[string]string{"zone.db": "@ IN SOA"},
	})
}

func TestParametersArriveAsFromAPlanAndSecretsAreMasked(t *testing.T) {
	got := make(chan params, 1)
	w := start(t, func(_ context.Context, task *worker.Task, p params) error {
		got <- p
		task.Say("%v setting-token", p.Key)
		return nil
	})
	result := w.Do(record.Action(), workertest.Try{Target: "a", With: map[string]any{
		"zone": map[string]any{"file": "zone.db"}, "key": map[string]any{"secret": "dc1/key"}, "label": 7,
	}})
	assert.Equal(t, params{Zone: "@ IN SOA", Key: "secret-key", Label: "7"}, <-got)
	assert.Equal(t, "*** ***", result.Message)

	found, err := w.Find(zone.Source(), "dc1.example")
	require.NoError(t, err)
	assert.Equal(t, []api.Found{{Name: "ns.dc1.example"}}, found)
}

func TestAnActionThatIsDeclaredToOnlyReadCannotWrite(t *testing.T) {
	w := start(t, func(_ context.Context, task *worker.Task, _ params) error {
		return task.Change("record", true, func() error { return errors.New("it wrote") })
	})
	result := w.Do(lookUp.Action(), workertest.Try{Target: "a"})
	assert.Equal(t, api.ReasonWorkerFault, result.Reason)
	assert.Contains(t, result.Message, "action.Changes")
}

func TestANumberThatWouldBeRoundedIsNoOutput(t *testing.T) {
	w := start(t, func(_ context.Context, task *worker.Task, _ params) error {
		task.Output("ids", []int64{1<<53 + 1})
		return nil
	})
	assert.Contains(t, w.Do(record.Action(), workertest.Try{Target: "a"}).Message, "output it as a string")
}

func TestAWorkerMustServeWhatItDeclares(t *testing.T) {
	cfg := worker.Config{Declaration: &declared}
	err := worker.New(cfg, service).Run(t.Context())
	assert.ErrorContains(t, err, "dns.record is declared, but worker.Handle was not called")
	assert.ErrorContains(t, err, "zone is declared, but worker.Supply was not called")
	assert.ErrorContains(t, worker.New(cfg, action.Service{Name: "other"}).Run(t.Context()), "but the declaration has")
}

func TestATrysTextCanBeRead(t *testing.T) {
	w := start(t, func(_ context.Context, task *worker.Task, _ params) error {
		_, err := fmt.Fprintln(task.Text(), "sent setting-token")
		return err
	})
	for noLog, want := range map[bool]string{false: "sent ***\n", true: ""} {
		try := w.Open(record.Action(), workertest.Try{Target: "a", NoLog: noLog})
		assert.Equal(t, !noLog, try.Result().HasText)
		assert.Equal(t, want, try.Text())
	}
}
