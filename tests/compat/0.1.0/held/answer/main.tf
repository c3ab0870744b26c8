variable "word" {}
output "word" { value = var.word }
