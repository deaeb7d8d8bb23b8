// Package examples holds the plan that `muster demo` rehearses.
package examples

import _ "embed"

// Site is site.yaml.
//
//go:embed site.yaml
var Site []byte
