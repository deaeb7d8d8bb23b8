package spec

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/text/yamldoc"
	"github.com/muster-fleet/muster/pkg/action"
)

// This file validates what muster itself puts into a guest: Salt's repository, and an SSH host key.

// The Salt Project's apt repository, and its signing key. They are written to cloud-init disks, which are later compared
// with the plan, so a new default would make existing VMs differ.
const (
	saltRepository = "https://packages.broadcom.com/artifactory/saltproject-deb"
	saltKey        = "https://packages.broadcom.com/artifactory/api/security/keypair/SaltProjectKey/public"
)

var (
	versionPattern = regexp.MustCompile(`^\d+(\.\d+){0,2}$`)
	suitePattern   = regexp.MustCompile(`^\w[\w.+/-]*\w$`)
	// urlPattern leaves out the characters that mean something in apt's sources.list.
	urlPattern = regexp.MustCompile(`^[\w.~:/?&=%+\[\]-]+$`)
)

func (i *Install) check() error {
	i.Repository, i.Suite = cmp.Or(i.Repository, saltRepository), cmp.Or(i.Suite, "stable")
	if i.Key == nil {
		i.Key = saltKey
	}
	key, _ := i.Key.(string)
	_, isReference := action.AsReference(i.Key)
	switch {
	case !versionPattern.MatchString(i.Version):
		return errors.New(`version needs a version of Salt that is no newer than the master's, such as "3007" or "3007.1"`)
	case !isURL(i.Repository, "http", "https"):
		return errors.New("repository needs an http:// or https:// URL, with no user name or password")
	case !suitePattern.MatchString(i.Suite):
		return errors.New("suite needs one word, such as stable")
	case !isReference && !isURL(key, "https") && !strings.Contains(key, "-----BEGIN PGP PUBLIC KEY BLOCK-----"):
		return errors.New("key needs an https:// URL, or an OpenPGP public key in ASCII armour, as with {file: PATH}")
	}
	return nil
}

func isURL(text string, schemes ...string) bool {
	u, err := url.Parse(text)
	return err == nil && urlPattern.MatchString(text) && slices.Contains(schemes, u.Scheme) && u.Hostname() != "" &&
		strings.HasPrefix(text, u.Scheme)
}

// checkHostKey refuses user data that would keep the seeded key from the guest. User data wins over muster's settings.
func (p *PresentParams) checkHostKey() error {
	if !p.HostKey || p.CloudInit == nil {
		return nil
	}
	value := p.CloudInit.UserData
	if text, isText := value.(string); isText {
		value = nil
		if root, problem := yamldoc.Read([]byte(text)); problem == nil && root != nil {
			_ = root.Decode(&value) // a script is not YAML, and has no such settings
		}
	}
	var settings struct {
		Keys   map[string]any        `json:"ssh_keys"`
		Vendor struct{ Enabled any } `json:"vendor_data"`
	}
	if data, err := json.Marshal(value); err == nil {
		_ = json.Unmarshal(data, &settings) // a key of another type is skipped, and the rest is read
	}
	if settings.Keys["ed25519_private"] != nil || settings.Keys["ed25519_public"] != nil {
		return action.BadKey("host_key", "the user data has an ed25519 key of its own under ssh_keys; remove one of the two")
	}
	if slices.Contains([]string{"false", "no", "off", "0"}, strings.ToLower(fmt.Sprint(settings.Vendor.Enabled))) {
		return action.BadKey("host_key", "the key goes into cloud-init's vendor data, which the user data switches off")
	}
	return nil
}
