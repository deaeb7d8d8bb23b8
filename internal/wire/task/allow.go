package task

import "strings"

// AllowQuestion asks a worker, before a run starts, whether its allow lists permit some names. The key is the list.
// The answer is an empty object, or a refusal.
type AllowQuestion map[string][]string

// AllowSubject returns where an AllowQuestion goes, for a worker as Worker names it, such as "maas-watcher/east".
func AllowSubject(worker string) string {
	return "muster.api.allow." + strings.ReplaceAll(worker, "/", ".")
}
