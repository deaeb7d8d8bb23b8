package embedded

import (
	"context"

	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/pkg/worker"
)

// Within returns the service with a policy for what plans may ask of it.
func (s Service) Within(policy *allow.Policy) Service {
	run := s.Run
	s.Run = func(ctx context.Context, w worker.Config) error {
		w.Allow = policy.Check
		return run(ctx, w)
	}
	return s
}
