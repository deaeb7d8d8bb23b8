package provision

import (
	"context"
	"fmt"
	"net/http"

	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// maxRedirects is the same as the default limit of net/http.
const maxRedirects = 10

// withAllowedImages wraps present, and fails a VM whose image URL is not on the allow list. The check must come before
// any call to the hypervisor, because an image that is already in the pool is used without a download.
func withAllowedImages(w *worker.Worker, present worker.Func[spec.PresentParams]) worker.Func[spec.PresentParams] {
	return func(ctx context.Context, t *worker.Task, p spec.PresentParams) error {
		if err := allowImages(w, p); err != nil {
			return err
		}
		return present(ctx, t, p)
	}
}

func allowImages(w *worker.Worker, p spec.PresentParams) error {
	for _, url := range p.Needs()[allow.Images] {
		if err := w.Allow(allow.Images, url); err != nil {
			return err
		}
	}
	return nil
}

// withAllowedRedirects returns a copy of client that follows a redirect only if the new URL is on the allow list.
func withAllowedRedirects(w *worker.Worker, client http.Client) *http.Client {
	client.CheckRedirect = func(next *http.Request, before []*http.Request) error {
		if err := w.Allow(allow.Images, next.URL.String()); err != nil {
			return fmt.Errorf("follow the image server's redirect: %w", err)
		}
		if len(before) >= maxRedirects {
			return fmt.Errorf("the image server redirected %d times; check the URL for a redirect loop", maxRedirects)
		}
		return nil
	}
	return &client
}
