package cluster

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/muster-fleet/muster/internal/process/descriptors"
)

// silenceKlog stops client-go from logging to standard error. client-go also returns those problems as errors.
var silenceKlog = sync.OnceFunc(func() { klog.SetLogger(klog.Logger{}) })

// Connect reads a kubeconfig as kubectl does, and returns a client. It sends no request to the cluster. The client
// calls conceal with each token that it sends, so that the token can be scrubbed from logs and messages.
func Connect(kubeconfig, contextName string, log *zerolog.Logger, conceal func(any)) (*Client, error) {
	silenceKlog()
	c := &Client{slots: semaphore.NewWeighted(maxRequests), origin: cmp.Or(kubeconfig, clientcmd.RecommendedHomeFile)}
	files := filepath.SplitList(c.origin)
	if !slices.ContainsFunc(files, exists) {
		inPod := kubeconfig == "" && os.Getenv("KUBERNETES_SERVICE_HOST") != ""
		if !inPod {
			return nil, fmt.Errorf("the kubeconfig %s does not exist; set KUBECONFIG to the cluster's kubeconfig file", c.origin)
		}
		c.origin = "the pod's service account"
	}
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
		&clientcmd.ClientConfigLoadingRules{Precedence: files}, &clientcmd.ConfigOverrides{CurrentContext: contextName})
	if err := c.configure(loader, log, conceal); clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("the kubeconfig %s names no cluster to use; set its current-context", c.origin)
	} else if err != nil {
		return nil, fmt.Errorf("the kubeconfig %s: %w", c.origin, err)
	}
	return c, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, os.ErrNotExist)
}

func (c *Client) configure(loader clientcmd.ClientConfig, log *zerolog.Logger, conceal func(any)) (err error) {
	if c.config, err = loader.ClientConfig(); err != nil {
		return err
	}
	if c.Namespace, _, err = loader.Namespace(); err != nil {
		return err
	}
	c.config = dynamic.ConfigFor(c.config)
	c.config.UserAgent, c.config.WarningHandlerWithContext = Manager, &warnings{log: log}
	c.config.Wrap(func(next http.RoundTripper) http.RoundTripper { return observer{next, conceal, &c.last} })
	c.config.Dial = descriptors.DialBackend
	// Turn off client-go's limit of 5 requests a second, which is what makes `kubectl wait` slow.
	// maxRequests limits the load instead.
	c.config.QPS = -1
	if plugin := c.config.ExecProvider; plugin != nil {
		plugin.StdinUnavailable, plugin.StdinUnavailableMessage = true, "muster does not prompt; log in first"
	}
	if c.http, err = rest.HTTPClientFor(c.config); err != nil {
		return err
	}
	c.config.GroupVersion = nil
	if c.rest, err = rest.UnversionedRESTClientForConfigAndClient(c.config, c.http); err == nil {
		c.dynamic = dynamic.New(c.rest)
	}
	return err
}

// warnings logs the API server's warnings, such as that an API version is deprecated. Each text is logged only once.
type warnings struct {
	log    *zerolog.Logger
	logged sync.Map
}

// sendsSecret is a context key. It marks a request whose body contains a Secret.
type sendsSecret struct{}

func (w *warnings) HandleWarningHeaderWithContext(ctx context.Context, _ int, _, text string) {
	if ctx.Value(sendsSecret{}) != nil {
		text = "(withheld, because the warning is about a Secret and may quote its values)"
	}
	if _, repeated := w.logged.LoadOrStore(text, true); !repeated {
		w.log.Warn().Msg("the API server warns: " + text)
	}
}

// explain adds the likely cause to an error about the connection or the credentials. Other errors pass through.
func (c *Client) explain(err error) error {
	if apierrors.IsUnauthorized(err) {
		why := "they have expired or been revoked, or belong to another cluster"
		if what, end := expiry(c.config); !end.IsZero() && end.Before(time.Now()) {
			why = fmt.Sprintf("the %s expired on %s", what, end.UTC().Format(time.RFC3339))
		}
		return fmt.Errorf("the cluster refuses the credentials of %s (%w): %s", c.origin, err, why)
	}
	if apierrors.IsForbidden(err) && strings.Contains(err.Error(), `: User "`) {
		return fmt.Errorf("the user of %s lacks rights: %w", c.origin, err)
	}
	if cause, ok := apierrors.StatusCause(err, metav1.CauseTypeUnexpectedServerResponse); ok { // a proxy's error page, say
		return fmt.Errorf("%s answers %d with %q: %w", c.host(), Status(err).Code, cause.Message, err)
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return c.unreachable(failed.Err)
	}
	return err
}

func (c *Client) unreachable(why error) error {
	return fmt.Errorf("cannot reach the API server at %s: %w", c.host(), why)
}

func (c *Client) host() string { return c.rest.Get().URL().Host }

// expiry returns the expiry time of a client certificate or a JWT token, and which of the two it is. The time is zero
// for any other credential.
func expiry(config *rest.Config) (what string, end time.Time) {
	certificate := config.CertData
	if config.CertFile != "" {
		certificate, _ = os.ReadFile(config.CertFile) // the date only improves a message, so an error is ignored
	}
	if block, _ := pem.Decode(certificate); block != nil {
		if parsed, err := x509.ParseCertificate(block.Bytes); err == nil {
			return "client certificate", parsed.NotAfter
		}
	}
	if parts := strings.Split(config.BearerToken, "."); len(parts) == 3 {
		var claims struct{ Exp int64 }
		payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
		if json.Unmarshal(payload, &claims) == nil && claims.Exp > 0 {
			return "token", time.Unix(claims.Exp, 0)
		}
	}
	return "", time.Time{}
}
