package access

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/muster-fleet/muster/pkg/action"
	"github.com/muster-fleet/muster/pkg/api"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/muster-fleet/muster/internal/wire/store"
)

// System is the user of NATS's own account, for `nats server`. It has nothing to do with muster's subjects.
const System = "system"

// home is the account that holds the streams. Its name is part of a store's layout on disk.
const home = "MUSTER"

func accountOf(user string) string {
	if user == Coordinator || user == Admin {
		return home
	}
	return user
}

// account collects the entries of one account's lists.
type account struct{ users, exports, imports []string }

type accounts map[string]*account

// Config returns the accounts of a NATS configuration. password gives each user's, or its bcrypt hash.
func Config(workers action.Catalog, password func(user string) string) string {
	users, all, order := Users(workers), accounts{}, []string{home}
	for _, u := range users {
		if name := accountOf(u.Name); all[name] == nil {
			all[name], order = &account{}, add(order, name)
		}
	}
	for _, u := range users {
		own := all[accountOf(u.Name)]
		own.users = append(own.users, fmt.Sprintf("{user: %q, password: %q%s}", u.Name, password(u.Name), u.permissions()))
		all.connect(u, users)
	}
	var b strings.Builder
	b.WriteString("system_account: SYS\naccounts {\n")
	fmt.Fprintf(&b, "  SYS {users: [{user: %q, password: %q}]}\n", System, password(System))
	for _, name := range order {
		fmt.Fprintf(&b, "  %q {\n", name)
		if name == home {
			b.WriteString("    jetstream: enabled\n")
		}
		a := all[name]
		b.WriteString(list("    ", "users", a.users) + list("    ", "exports", a.exports) + list("    ", "imports", a.imports))
		b.WriteString("  }\n")
	}
	return b.String() + "}\n"
}

// permissions make the server say that it refuses, where the accounts alone would only leave a request unanswered.
func (u User) permissions() string {
	if u.Name == Admin {
		return ""
	}
	publish, subscribe := u.Sends, append([]string{"_INBOX.>"}, u.Serves...)
	if len(u.Serves) > 0 {
		publish = append([]string{"_R_.>"}, publish...) // the replies to other accounts
	}
	if u.Name == Coordinator || u.Name == api.ModelService {
		publish = append(publish, "_INBOX.>") // these two also answer requests from their own account
	}
	if u.Watches {
		subscribe = append(subscribe, "muster.>")
	}
	const indent = "        "
	return ", permissions: {\n" + list(indent, "publish", quote(publish)) +
		list(indent, "subscribe", quote(subscribe)) + "      }"
}

// connect carries what a user sends to whichever account takes it, and what the user may hear back to its own.
func (all accounts) connect(u User, users []User) {
	from, sends := accountOf(u.Name), u.Sends
	if from == home { // for both of its users, since imports that overlap would deliver twice
		sends = []string{"muster.api.>", "muster.source.>"}
	}
	for _, subject := range sends {
		var served bool
		for _, other := range users {
			for _, serves := range other.Serves {
				if server.SubjectsCollide(subject, serves) {
					served = true
					all.service(from, accountOf(other.Name), narrower(subject, serves))
				}
			}
		}
		if !served {
			all.service(from, home, subject)
		}
	}
	if from == home {
		return
	}
	all.service(from, home, "$JS.API.INFO") // or else the server itself answers that this account has no JetStream
	deliveries := "_INBOX." + u.Name + ".>" // see bus.Options
	all.stream(from, deliveries, deliveries)
	for _, subject := range watched {
		if u.Watches {
			all.stream(from, store.Echo(subject), subject)
		}
	}
}

// narrower relies on the table, where a wildcard that is sent is never narrower than one that is served.
func narrower(sent, served string) string {
	if strings.ContainsAny(sent, "*>") {
		return served
	}
	return sent
}

func (all accounts) service(from, to, subject string) {
	if from == to {
		return
	}
	var answers string
	switch {
	case subject == discovery || strings.Contains(subject, ".MSG.NEXT."):
		answers = ", response_type: stream"
	case strings.HasPrefix(subject, "muster.api."): // by default an answer is dropped after two minutes
		answers = `, response_threshold: "720h"`
	}
	all[to].exports = add(all[to].exports, fmt.Sprintf("{service: %q%s}", subject, answers))
	all[from].imports = add(all[from].imports, fmt.Sprintf("{service: {account: %q, subject: %q}}", to, subject))
}

func (all accounts) stream(into, subject, as string) {
	all[home].exports = add(all[home].exports, fmt.Sprintf("{stream: %q}", subject))
	all[into].imports = add(all[into].imports, fmt.Sprintf("{stream: {account: %q, subject: %q}, to: %q}", home, subject, as))
}

func add(entries []string, entry string) []string {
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
