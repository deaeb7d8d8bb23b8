package settings_test

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/muster-fleet/muster/services"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/backend/trust"
	"github.com/muster-fleet/muster/internal/natsserver/cluster"
	"github.com/muster-fleet/muster/internal/service/settings"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// This server is set up as a site's existing NATS might be: it takes users with JWT credentials, and also requires a client
// certificate.
func TestConnectWithACredentialsFileAndAClientCertificate(t *testing.T) {
	dir := t.TempDir()
	must(cluster.Write(dir, cluster.Spec{
		Hosts: []string{"a", "b", "c"}, Port: 1, RoutePort: 2, MonitorPort: 3, Store: "/",
	}, services.Catalog()))
	env := values{
		"NATS_CA": filepath.Join(dir, "ca.pem"), "NATS_CREDS": filepath.Join(dir, "user.creds"),
		"NATS_CERT": filepath.Join(dir, "nats/server.pem"), "NATS_KEY": filepath.Join(dir, "nats/server-key.pem"),
	}
	secure := must(settings.TLS{CertFile: env["NATS_CERT"], KeyFile: env["NATS_KEY"]}.Config())
	secure.ClientAuth, secure.ClientCAs = tls.RequireAndVerifyClientCert, must(trust.TLSConfig(env["NATS_CA"])).RootCAs

	operator, account, user := must(nkeys.CreateOperator()), must(nkeys.CreateAccount()), must(nkeys.CreateUser())
	accounts, name := &server.MemAccResolver{}, must(account.PublicKey())
	require.NoError(t, accounts.Store(name, must(jwt.NewAccountClaims(name).Encode(operator))))
	creds := must(jwt.FormatUserConfig(must(jwt.NewUserClaims(must(user.PublicKey())).Encode(account)), must(user.Seed())))
	require.NoError(t, os.WriteFile(env["NATS_CREDS"], creds, 0o600))
	s := must(server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, TLSConfig: secure, TLSTimeout: 60, AuthTimeout: 60,
		TrustedKeys: []string{must(operator.PublicKey())}, AccountResolver: accounts,
	}))
	s.Start()
	t.Cleanup(s.Shutdown)
	require.True(t, s.ReadyForConnections(time.Minute))
	env["NATS_URL"] = s.ClientURL()

	for lacking, want := range (values{
		"": "", "NATS_CA": "with NATS_CA", "NATS_CREDS": "Authorization Violation", "NATS_KEY": "NATS_CERT and NATS_KEY",
	}) {
		had := env[lacking]
		env[lacking] = ""
		conn, err := mustLoad(t, nil, env, nil).Connect("test")
		if env[lacking] = had; want == "" {
			require.NoError(t, err)
			conn.Close()
		} else {
			assert.ErrorContains(t, err, want)
		}
	}
}
