package action

var reclassActions []Action
