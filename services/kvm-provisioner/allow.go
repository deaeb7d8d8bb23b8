package kvmprovisioner

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/muster-fleet/muster/internal/service/allow"
	"github.com/muster-fleet/muster/pkg/worker"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// maxRedirects is as for a client of net/http that has no check of its own.
const maxRedirects = 10

// withAllowedImages refuses a VM before anything is asked of its hypervisor, which may have the image already.
func withAllowedImages(w *worker.Worker, present worker.Func[spec.PresentParams]) worker.Func[spec.PresentParams] {
	return func(ctx context.Context, t *worker.Task, p spec.PresentParams) error {
		for _, disk := range p.Disks {
			if disk.Image == "" {
				continue
			}
			if err := w.Allow(allow.Images, disk.Image); err != nil {
				return err
			}
		}
		return present(ctx, t, p)
	}
}

// withAllowedRedirects returns a copy of a client that follows a redirect only to where a plan could have pointed it.
func withAllowedRedirects(w *worker.Worker, client http.Client) *http.Client {
	client.CheckRedirect = func(next *http.Request, before []*http.Request) error {
		if err := w.Allow(allow.Images, next.URL.String()); err != nil {
			return fmt.Errorf("its server redirects: %w", err)
		}
		if len(before) >= maxRedirects {
			return errors.New("its server redirects without end")
		}
		return nil
	}
	return &client
}
