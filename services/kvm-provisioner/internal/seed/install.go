package seed

import (
	"cmp"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/muster-fleet/muster/internal/text/textfile"
	"github.com/muster-fleet/muster/services/kvm-provisioner/spec"
)

// installScript is part of the disks that are compared byte by byte, so its text must never change.
//
//go:embed install.py
var installScript string

const keyring = "/etc/apt/keyrings/muster-salt.asc"

// pins prefers one version of Salt, and forbids the others. Without the second record, apt would install the newest
// version if the repository lacks the one in the plan.
const pins = `Package: salt-*
Pin: version /^%s([-+.~]|$)/
Pin-Priority: 1001

Package: salt-common salt-minion
Pin: version *
Pin-Priority: -1
`

// installHook returns a boot hook that adds Salt's repository, before cloud-init installs the package. cloud-init's own
// modules would not do: `apt` needs gpg, which some cloud images lack, and the user data's write_files or bootcmd would
// replace muster's.
func installHook(g Guest, minion *spec.Minion) string {
	from := minion.Install
	files := map[string]string{
		"/etc/apt/sources.list.d/muster-salt.list": fmt.Sprintf("deb [signed-by=%s] %s %s main\n",
			keyring, from.Repository, from.Suite),
		"/etc/apt/preferences.d/muster-salt": fmt.Sprintf(pins, strings.ReplaceAll(from.Version, ".", "[.]")),
		// The package starts the minion before cloud-init has configured it. If that minion finds a master named salt, it must
		// already have the right id and key.
		"/etc/salt/minion_id": cmp.Or(minion.ID, g.Name) + "\n",
	}
	secrets, downloads := map[string]string{}, map[string]string{}
	if key := g.Keys.Minion; key != (Key{}) {
		secrets[pkiDir+"/minion.pem"], secrets[pkiDir+"/minion.pub"] = key.private, key.public
	}
	if key, _ := from.Key.(string); strings.HasPrefix(key, "https://") {
		downloads[keyring] = key
	} else {
		files[keyring] = strings.ReplaceAll(textfile.Decode(key), "\r\n", "\n")
	}
	work, _ := json.Marshal(map[string]any{"files": files, "secrets": secrets, "downloads": downloads}) // cannot fail
	return strings.Replace(installScript, "@WORK@", base64.StdEncoding.EncodeToString(work), 1)
}
