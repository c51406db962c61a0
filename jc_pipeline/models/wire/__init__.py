"""Each API's requests and replies, to and from our own types. Nothing here touches the network."""
