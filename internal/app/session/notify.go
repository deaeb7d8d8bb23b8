package session

import "context"

// AwaitNotifications waits until the notifications of a Driving session's run are delivered. If ctx ends first, the error
// says what is left. In other modes it returns at once.
func (s *Session) AwaitNotifications(ctx context.Context) error {
	if s.mode != Driving {
		return nil
	}
	return s.host.AwaitNotifications(ctx)
}

// DeliverNotifications delivers what earlier processes have left undelivered in the store of a Reading session.
func (s *Session) DeliverNotifications(ctx context.Context) error {
	return s.host.DeliverNotifications(ctx, s.opener.Settings.Notify)
}
