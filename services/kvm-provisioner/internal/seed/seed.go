// Package seed builds the NoCloud disk from which cloud-init takes a VM's name and settings.
package seed

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/muster-fleet/muster/pkg/action"
)

const cloudConfig = "#cloud-config\n"

// Build returns the disk of a VM. The same arguments give the same bytes.
func Build(name, instance string, p action.VMPresentParams) ([]byte, error) {
	var given action.VMCloudInit
	if p.CloudInit != nil {
		given = *p.CloudInit
	}
	if given.UserData == nil {
		given.UserData = map[string]any{} // NoCloud needs the file
	}
	var files []file
	for _, part := range []struct {
		name, header string
		content      any
	}{
		{"meta-data", "", map[string]any{"instance-id": instance, "local-hostname": name}},
		{"network-config", "", given.NetworkConfig},
		{"user-data", cloudConfig, given.UserData},
		{"vendor-data", cloudConfig, minionConfig(name, p.Minion)},
	} {
		if part.content == nil {
			continue
		}
		text, err := render(part.header, part.content)
		if err != nil {
			return nil, fmt.Errorf("write %s: %w", part.name, err)
		}
		files = append(files, file{part.name, text})
	}
	return iso("cidata", files), nil
}

// minionConfig goes in the vendor data, which cloud-init lays under user data of any kind, even a script.
func minionConfig(name string, minion *action.VMMinion) any {
	if minion == nil {
		return nil
	}
	conf := map[string]any{"id": name}
	if minion.ID != "" {
		conf["id"] = minion.ID
	}
	if len(minion.Master) == 1 {
		conf["master"] = minion.Master[0]
	} else if len(minion.Master) > 1 {
		conf["master"] = minion.Master
	}
	return map[string]any{"salt_minion": map[string]any{"conf": conf}}
}

// render writes a map as JSON, which is YAML in which no string, such as "no" or "0644", can be taken for anything else.
// Text loses only what an editor on Windows adds, which would hide its first line from cloud-init or break a script.
func render(header string, content any) (string, error) {
	if text, ok := content.(string); ok {
		return strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n"), nil
	}
	data, err := json.MarshalIndent(content, "", "  ")
	return header + string(data) + "\n", err
}
