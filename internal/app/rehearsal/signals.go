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

// Signaller returns the service that publishes what each event.wait waits for, unless its target is to fail.
func (s *Site) Signaller() embedded.Service {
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
			h := s.Host(try.Target)
			stage := h.Stage(try.Stage)
			if stage.Action == action.EventWait.Name && !s.Fails(&worker.Task{Target: try.Target, Stage: try.Stage, Try: try.Try}) {
				params, _ := action.EventWait.Decode(h.Params(stage)) // the plan was validated
				s.Clock.AfterFunc(min(10*time.Second, stage.Timeout/10), func() {
					_ = w.Conn.Publish(api.EventSubject(api.NounCustom, params.Event, h.Name), nil) // the rehearsal may be over
				})
			}
			return nil
		})
	}}
}
