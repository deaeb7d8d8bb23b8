package access

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats-server/v2/server"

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

// account collects the entries of one account's users, exports and imports lists, in NATS configuration syntax.
type account struct{ users, exports, imports []string }

type accounts map[string]*account

// Config returns the accounts section of a NATS configuration. The password function returns a user's password, or a
// bcrypt hash of the password.
func Config(workers action.Catalog, password func(user string) string, named ...Named) string {
	users, all, order := Users(workers, named...), accounts{}, []string{storeAccount}
	for _, u := range users {
		if name := accountOf(u.Name); all[name] == nil {
			all[name] = &account{}
			order = appendUnique(order, name)
		}
	}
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
			b.WriteString("    jetstream: enabled\n")
		}
		a := all[name]
		b.WriteString(list("    ", "users", a.users))
		b.WriteString(list("    ", "exports", a.exports))
		b.WriteString(list("    ", "imports", a.imports))
		b.WriteString("  }\n")
	}
	return b.String() + "}\n"
}

// permissions returns the user's permissions block. The accounts already isolate the users, but a forbidden request
// would simply get no answer. With permissions, the server reports a permissions violation.
func (u User) permissions() string {
	if u.Name == Admin {
		return ""
	}
	publish, subscribe := u.Sends, append([]string{"_INBOX.>"}, u.Serves...)
	if len(u.Serves) > 0 {
		publish = append([]string{"_R_.>"}, publish...) // for replies to requests from other accounts
	}
	if u.Name == Coordinator || u.Name == api.ModelService {
		publish = append(publish, "_INBOX.>") // these two users also answer requests from within their own accounts
	}
	if u.Watches {
		subscribe = append(subscribe, "muster.>")
	}
	const indent = "        "
	return ", permissions: {\n" + list(indent, "publish", quote(publish)) +
		list(indent, "subscribe", quote(subscribe)) + "      }"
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
		var served bool
		for _, other := range users {
			for _, serves := range other.Serves {
				if server.SubjectsCollide(subject, serves) {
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
	if from == to {
		return
	}
	all[to].exportService(subject)
	entry := fmt.Sprintf("{service: {account: %q, subject: %q}}", to, subject)
	all[from].imports = appendUnique(all[from].imports, entry)
}

// routeStamped lets a user send a subject to storeAccount, where it arrives with the user's name and role.
func (all accounts) routeStamped(u User, subject string) {
	arrivesAs := sender.Sender{Name: u.Name, Role: u.Role}.Stamp(subject)
	all[storeAccount].exportService(arrivesAs)
	own := all[accountOf(u.Name)]
	own.imports = append(own.imports,
		fmt.Sprintf("{service: {account: %q, subject: %q}, to: %q}", storeAccount, arrivesAs, subject))
}

func (a *account) exportService(subject string) {
	var options string
	switch _, public := sender.Split(subject); {
	case subject == discovery || strings.Contains(subject, ".MSG.NEXT."):
		options = ", response_type: stream"
	case strings.HasPrefix(public, "muster.api."): // by default, NATS drops a reply that takes over two minutes
		options = `, response_threshold: "720h"`
	}
	a.exports = appendUnique(a.exports, fmt.Sprintf("{service: %q%s}", subject, options))
}

// routeMessages delivers the messages on a subject of storeAccount to the account `into`, under the subject `as`.
func (all accounts) routeMessages(into, subject, as string) {
	all[storeAccount].exports = appendUnique(all[storeAccount].exports, fmt.Sprintf("{stream: %q}", subject))
	entry := fmt.Sprintf("{stream: {account: %q, subject: %q}, to: %q}", storeAccount, subject, as)
	all[into].imports = appendUnique(all[into].imports, entry)
}

func appendUnique(entries []string, entry string) []string {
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
