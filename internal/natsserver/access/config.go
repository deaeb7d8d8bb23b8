package access

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/muster-fleet/muster/internal/wire/blob"
	"github.com/muster-fleet/muster/internal/wire/sender"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"
)

// System is the user of NATS's system account, for the `nats server` commands. It has no access to muster's subjects.
const System = "system"

// storeAccount is the account that owns the streams. The name appears in the store's paths on disk, so it must not
// change.
const storeAccount = "MUSTER"

// accountOf returns the name of a user's account. Only the coordinator and the admin are in storeAccount.
func accountOf(user string) string {
	if user == Coordinator || user == Admin {
		return storeAccount
	}
	return user
}

// account collects one account's users and exports, in NATS configuration syntax, and its imports.
type account struct {
	users, exports []string
	imports        []Import
}

type accounts map[string]*account

// Config returns the accounts section of a NATS configuration. The password function returns a user's password, or a
// bcrypt hash of the password.
func Config(workers action.Catalog, password func(user string) string, named ...Named) string {
	return config(Users(workers, named...), password)
}

// AdminOnlyConfig is like Config, for a server whose only client is the admin.
func AdminOnlyConfig(password func(user string) string) string {
	return config([]User{{Name: Admin}}, password)
}

func config(users []User, password func(user string) string) string {
	all, order := newAccounts(users)
	for _, u := range users {
		own := all[accountOf(u.Name)]
		own.users = append(own.users, fmt.Sprintf("{user: %q, password: %q%s}", u.Name, password(u.Name), u.permissions()))
		all.addRoutes(u, users)
	}
	var b strings.Builder
	b.WriteString("system_account: SYS\naccounts {\n")
	fmt.Fprintf(&b, "  SYS {users: [{user: %q, password: %q}]}\n", System, password(System))
	for _, name := range order {
		fmt.Fprintf(&b, "  %q {\n", name)
		if name == storeAccount {
			b.WriteString("    jetstream: enabled\n" + adminMappings())
		}
		a := all[name]
		var imports []string
		for _, i := range a.imports {
			imports = append(imports, i.entry())
		}
		b.WriteString(list("    ", "users", a.users))
		b.WriteString(list("    ", "exports", a.exports))
		b.WriteString(list("    ", "imports", imports))
		b.WriteString("  }\n")
	}
	return b.String() + "}\n"
}

// newAccounts returns an empty account for each user, and the accounts' names in order.
func newAccounts(users []User) (all accounts, order []string) {
	all, order = accounts{}, []string{storeAccount}
	for _, u := range users {
		all[accountOf(u.Name)] = &account{}
		order = appendUnique(order, accountOf(u.Name))
	}
	return all, order
}

// adminMappings stamps the admin's commands. The admin is in storeAccount, so no import does that.
func adminMappings() string {
	var b strings.Builder
	for _, subject := range stamped {
		fmt.Fprintf(&b, "      %q: %q\n", subject, sender.Sender{Name: Admin, Role: Operator}.Stamp(subject))
	}
	return "    mappings {\n" + b.String() + "    }\n"
}

// permissions returns the user's permissions block.
func (u User) permissions() string {
	if u.Name == Admin {
		return ""
	}
	const indent = "        "
	publish, subscribe := u.Allowed()
	return ", permissions: {\n" + list(indent, "publish", quote(publish)) +
		list(indent, "subscribe", quote(subscribe)) + "      }"
}

// Allowed returns the user's NATS permissions. The accounts already isolate the users, but a forbidden request would
// simply get no answer. With permissions, the server reports a permissions violation.
func (u User) Allowed() (publish, subscribe []string) {
	publish, subscribe = append([]string{sender.WhoAmI}, u.Sends...), append([]string{"_INBOX.>"}, u.Serves...)
	if len(u.Serves) > 0 {
		publish = append([]string{"_R_.>"}, publish...) // for replies to requests from other accounts
	}
	if u.Name == Coordinator || u.Name == api.ModelService {
		publish = append(publish, "_INBOX.>") // these two users also answer requests from within their own accounts
	}
	if u.Watches {
		subscribe = append(subscribe, "muster.>")
	}
	return publish, subscribe
}

// addRoutes adds the exports and imports that a user needs. Each subject that the user sends is routed to the account
// that serves the subject, or to storeAccount if no user serves it. The messages that the user may read are routed from
// storeAccount to the user's account.
func (all accounts) addRoutes(u User, users []User) {
	from, sends := accountOf(u.Name), u.Sends
	if from == storeAccount {
		// The coordinator and the admin share one set of imports, because overlapping imports would deliver a message twice.
		sends = []string{"muster.api.>", "muster.source.>"}
	}
	for _, subject := range sends {
		if slices.Contains(stamped, subject) {
			all.routeStamped(u, subject)
			continue
		}
		if own, isUpload := blob.OwnSubject(u.Name, subject); isUpload && u.Role == CI {
			all.routeRenamed(u, subject, own)
			continue
		}
		var served bool
		for _, other := range users {
			for _, serves := range other.Serves {
				if collide(subject, serves) {
					served = true
					all.routeRequests(from, accountOf(other.Name), narrower(subject, serves))
				}
			}
		}
		if !served {
			all.routeRequests(from, storeAccount, subject)
		}
	}
	if from == storeAccount {
		return
	}
	// Without this import, the server would answer that JetStream is not enabled for the user's account.
	all.routeRequests(from, storeAccount, "$JS.API.INFO")
	deliveries := "_INBOX." + u.Name + ".>" // see bus.Options
	all.routeMessages(from, deliveries, deliveries)
	for _, subject := range watched {
		if u.Watches {
			all.routeMessages(from, store.Echo(subject), subject)
		}
	}
}

// collide tells whether a message could match both subjects. Each start of an embedded server asks this for thousands of
// pairs, so it first compares what comes before any wildcard.
func collide(a, b string) bool {
	for i := 0; i < min(len(a), len(b)) && !isWildcard(a[i]) && !isWildcard(b[i]); i++ {
		if a[i] != b[i] {
			return false
		}
	}
	return server.SubjectsCollide(a, b)
}

func isWildcard(c byte) bool { return c == '*' || c == '>' }

// narrower returns the more specific of two overlapping subjects. It assumes that a sent subject with a wildcard is
// never more specific than the served subject, which is true of the lists in Users.
func narrower(sent, served string) string {
	if strings.ContainsAny(sent, "*>") {
		return served
	}
	return sent
}

// routeRequests lets the account `from` send requests on a subject to the account `to`.
func (all accounts) routeRequests(from, to, subject string) {
	if from != to {
		all.add(from, Import{Account: to, Subject: subject, As: subject})
	}
}

// routeStamped lets a user send a subject to storeAccount, where it arrives with the user's name and role.
func (all accounts) routeStamped(u User, subject string) {
	all.routeRenamed(u, subject, sender.Sender{Name: u.Name, Role: u.Role}.Stamp(subject))
}

// routeRenamed lets a user send a subject to storeAccount, where it arrives as another subject.
func (all accounts) routeRenamed(u User, subject, arrivesAs string) {
	all.add(accountOf(u.Name), Import{Account: storeAccount, Subject: arrivesAs, As: subject})
}

// routeMessages delivers the messages on a subject of storeAccount to the account `into`, under the subject `as`.
func (all accounts) routeMessages(into, subject, as string) {
	all.add(into, Import{Account: storeAccount, Subject: subject, As: as, Stream: true})
}

// add gives an account an import, and gives the other account the matching export.
func (all accounts) add(into string, i Import) {
	all[i.Account].exports = appendUnique(all[i.Account].exports, i.exportEntry())
	all[into].imports = appendUnique(all[into].imports, i)
}

func appendUnique[T comparable](entries []T, entry T) []T {
	if slices.Contains(entries, entry) {
		return entries
	}
	return append(entries, entry)
}

func list(indent, key string, entries []string) string {
	if len(entries) == 0 {
		return ""
	}
	return indent + key + ": [\n" + indent + "  " + strings.Join(entries, "\n"+indent+"  ") + "\n" + indent + "]\n"
}

func quote(subjects []string) (quoted []string) {
	for _, subject := range subjects {
		quoted = append(quoted, strconv.Quote(subject))
	}
	return quoted
}
