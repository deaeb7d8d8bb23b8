// Package spec declares port-prober: the actions port.wait, http.wait and prometheus.wait, and the settings.
package spec

import (
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

var service = action.Service{Name: "port-prober", Noun: api.NounPort}

// Worker declares port-prober to the catalog of workers.
var Worker = action.Worker{
	Service:  service,
	Summary:  "TCP ports, URLs and Prometheus",
	Actions:  []action.Action{Wait.Action(), HTTP.Action(), Prometheus.Action()},
	Settings: action.SettingsOf[Settings](),

	SettingsAreOptional: true,
}

// Settings are all optional. Only prometheus.wait needs one, which is prometheus.url.
type Settings struct {
	// HTTPCAFile is a file of PEM certificates that http.wait trusts instead of the system's certificates.
	HTTPCAFile string `setting:"http.ca_file,path"`
	// PrometheusURL is the address of Prometheus without /api/v1, such as https://prometheus.example:9090. A redirect is
	// not followed. Without this setting, a plan with prometheus.wait is refused.
	PrometheusURL string `setting:"prometheus.url,site"`
	// PrometheusCAFile is a file of PEM certificates to trust for Prometheus, instead of the system's certificates.
	PrometheusCAFile string `setting:"prometheus.ca_file,path"`
	// PrometheusUsername is the user for basic authentication.
	PrometheusUsername string `setting:"prometheus.username"`
	// PrometheusPassword is the password for basic authentication.
	PrometheusPassword string `setting:"prometheus.password,secret"`
	// PrometheusToken is a bearer token, to use instead of basic authentication.
	PrometheusToken string `setting:"prometheus.token,secret"`
}
