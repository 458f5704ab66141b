// Package redirect gives the proxy the webhook port of an operator that cannot be told to listen elsewhere.
// It runs once, in an init container, and writes one nftables rule into the Pod's network namespace. Start at Port.
package redirect
