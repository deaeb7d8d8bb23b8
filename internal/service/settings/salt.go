package settings

// Salt says how to reach salt-api.
type Salt struct {
	URL, Username, Password, EAuth, CAFile string
	// Classify passes on the minions' requests to be classified.
	Classify bool
}

func (s *Salt) settings() []setting {
	const service = "salt-bridge"
	return []setting{
		{key: "salt.url", set: text(&s.URL), neededBy: service},
		{key: "salt.username", set: text(&s.Username), neededBy: service},
		{key: "salt.password", set: text(&s.Password), isSecret: true, neededBy: service},
		{key: "salt.eauth", set: text(&s.EAuth)},
		{key: "salt.ca_file", set: text(&s.CAFile), isPath: true},
		{key: "salt.classify", set: flag(&s.Classify)},
	}
}
