# Responses of the Leung-Malik filters. Their settings are texton.*.
name: texton
