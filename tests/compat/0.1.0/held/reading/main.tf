variable "word" { default = "old" }
resource "undrift_file" "word" {
  path    = "word.txt"
  content = data.terraform_remote_state.answer.outputs.word
}
data "terraform_remote_state" "answer" {
  backend = "local"
  config  = { path = "../answer/terraform.tfstate" }
}
