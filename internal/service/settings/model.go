package settings

// Reclass configures the service that keeps the model.
type Reclass struct{ Classify bool }

func (r *Reclass) settings() []setting {
	return []setting{{key: "reclass.classify", set: flag(&r.Classify)}}
}
