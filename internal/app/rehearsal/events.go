package rehearsal

import (
	"context"
	"encoding/json"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/app/embedded"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/worker"
)

// EventPublisher returns a service that makes event.wait succeed in a rehearsal. Shortly after a try of event.wait starts,
// the service publishes the awaited event, unless a simulated fault applies to that try.
func (s *Site) EventPublisher() embedded.Service {
	return embedded.Service{Run: func(ctx context.Context, w worker.Config) error {
		js, err := jetstream.New(w.Conn)
		if err != nil {
			return err
		}
		query := store.Query{Stream: api.StreamLog, Subjects: "muster.run.*." + api.KindTry + ".>"}
		return store.Follow(ctx, js, query, func(m store.Message) error {
			var try api.Record
			if err := json.Unmarshal(m.Data, &try); err != nil {
				return err
			}
			host := s.Host(try.Target)
			stage := host.Stage(try.Stage)
			if stage.Action != action.EventWait.Name || s.Fails(&worker.Task{Target: try.Target, Stage: try.Stage, Try: try.Try}) {
				return nil
			}
			params, _ := action.EventWait.Decode(host.Params(stage)) // cannot fail, because the plan was validated
			subject := api.EventSubject(api.NounCustom, params.Event, host.Name)
			body, _ := json.Marshal(api.Signal{Stage: stage.Name, Outputs: s.MadeUpOutputs(stage.Name)}) // cannot fail
			s.Clock.AfterFunc(min(10*time.Second, stage.Timeout/10), func() {
				_ = w.Conn.Publish(subject, body) // fails if the rehearsal has ended meanwhile
			})
			return nil
		})
	}}
}
